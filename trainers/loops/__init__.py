"""Checkpointing and resuming a user's generator. Nothing here imports torch unless the loop uses it."""
