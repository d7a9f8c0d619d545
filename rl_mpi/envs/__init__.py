"""Adapters from environments to one batched interface, and the built-in tasks."""
