"""Runs the user's `command` in a worker, and reads its metrics."""
