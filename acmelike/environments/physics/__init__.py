"""Rigid-body physics in JAX: Brax, MuJoCo Playground, and any MJCF model on MJX."""
