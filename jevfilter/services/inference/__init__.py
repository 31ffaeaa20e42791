"""The worker that serves a judge to every client of a Redis."""
