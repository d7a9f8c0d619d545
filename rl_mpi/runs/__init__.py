"""The training loop, the run directory and evaluation: all that touches files."""
