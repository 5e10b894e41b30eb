"""The `model:` and the `trainer:` of the benchmark's jobs."""
