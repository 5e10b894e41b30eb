"""Runs the user's code from a snapshot of the project directory, and tracks the files that it reads and writes."""
