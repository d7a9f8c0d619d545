"""Comparisons of the built-in navigation tasks with the package Safety-Gymnasium. `__main__.py` has the command."""
