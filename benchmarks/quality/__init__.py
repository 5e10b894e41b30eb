"""The quality benchmark: test error and time of the sweep that `sweeper init` writes, beside boosted trees."""
