"""The moderation service: a durable queue, an audit database, and human review."""
