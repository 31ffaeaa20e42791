"""Questions, answers, verdicts and errors: data, and no I/O."""
