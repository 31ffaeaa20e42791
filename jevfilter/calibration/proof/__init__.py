"""The parts of `jevfilter prove`."""
