"""Policies, critics, normalisers and the optimisers that train them."""
