"""The algorithms that learn from a data set alone."""
