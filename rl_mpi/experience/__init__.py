"""Gathering experience from environments, and keeping it."""
