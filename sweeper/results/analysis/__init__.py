"""Statistics of a sweep's results: intervals, ties, parameter importance and failure groups."""
