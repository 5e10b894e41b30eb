"""Persistent state: the workspace, and one journal per sweep."""
