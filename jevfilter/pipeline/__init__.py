"""From a text to its verdict: prepare, score, decide."""
