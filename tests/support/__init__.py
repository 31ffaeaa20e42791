"""What several test modules share: real servers, and doubles for faults."""
