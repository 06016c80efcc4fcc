"""Logged episodes: reading them, preparing them for training, and writing them."""

from acmelike.datasets.episodes import Episodes

__all__ = ['Episodes']
