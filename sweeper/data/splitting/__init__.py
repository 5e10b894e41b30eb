"""Algorithms behind `sweeper.data.splits`: find dependent rows and leaking columns, and assign rows to splits."""
