"""Reads rows as people save them, and writes results and logs."""
