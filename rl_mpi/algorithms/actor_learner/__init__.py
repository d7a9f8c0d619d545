"""Algorithms whose actors run ahead of their learners."""
