"""Trains each recipe with each seed and each setting of a grid.

Only a sweep's worker processes import JAX.
"""
