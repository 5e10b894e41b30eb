"""The results of a sweep, read from its journal."""
