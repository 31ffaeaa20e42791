"""The little plumbing that no library does."""
