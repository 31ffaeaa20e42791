"""Judges. Their public names are exported from `jevfilter` itself."""
