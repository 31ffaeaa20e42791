"""The `jevfilter` command."""
