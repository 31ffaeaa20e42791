"""Choosing thresholds from labelled rows, and measuring a policy on them."""
