"""Access to Redis, and the inference queue's wire format."""
