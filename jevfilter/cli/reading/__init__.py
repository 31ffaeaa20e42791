"""Streams rows from JSON Lines, JSON and CSV, as people really save them."""
