"""Judges that read label probabilities off a canvas, or off the next token."""
