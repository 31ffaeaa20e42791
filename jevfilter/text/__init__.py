"""Sentences, claims, windows and disguises. Pure."""
