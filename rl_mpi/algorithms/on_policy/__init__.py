"""Algorithms that learn from one fresh rollout an epoch."""
