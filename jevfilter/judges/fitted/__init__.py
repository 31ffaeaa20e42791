"""Judges that run from a file which was fitted to a user's own texts."""
