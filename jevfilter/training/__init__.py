"""Fits the files that the judges in `judges/fitted` run from."""
