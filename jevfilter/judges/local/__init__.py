"""The embedded judge. Only `judge.py` may be imported without the `local` extra."""
