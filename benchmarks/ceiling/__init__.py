"""Measures the driver's throughput with simulated workers."""
