"""The long-running processes: two workers on one runtime, and the HTTP server."""
