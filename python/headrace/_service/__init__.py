"""Starts servers as child processes, and asks servers for their status."""
