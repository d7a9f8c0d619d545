"""`PolicyGradientAlgorithm`, its families, and one file for each algorithm."""
