"""Benchmarks of sweeper, reported as ratios to peers measured in the same run. See docs/benchmarks.md."""
