"""Synthetic experience from a diffusion model of trajectories."""
