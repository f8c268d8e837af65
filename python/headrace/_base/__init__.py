"""Errors, argument checks and the other helpers that every package uses."""
