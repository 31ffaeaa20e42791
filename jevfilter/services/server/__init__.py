"""The HTTP server: other services' dialects, our own routes, and the console."""
