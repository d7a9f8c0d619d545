"""Algorithms that learn action values from a replay buffer."""
