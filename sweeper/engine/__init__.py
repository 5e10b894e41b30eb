"""Executors and workers. This is the only package that imports Ray."""
