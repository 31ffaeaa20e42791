"""The console for reviewers and leads. The calls that its page makes are not a public API."""
