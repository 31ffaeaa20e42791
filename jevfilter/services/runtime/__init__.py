"""What both workers run on: life cycle, retries, health and metrics."""
