"""The Redis queue: a judge that asks, and a worker that answers."""
