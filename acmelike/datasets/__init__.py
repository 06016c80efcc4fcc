"""Logged episodes: reading them, preparing them for training, and writing them.

Reading imports no JAX, so that `acmelike inspect` answers quickly.
"""

from acmelike.datasets.dataset import Dataset
from acmelike.datasets.episodes import Episodes
from acmelike.datasets.layout import Layout
from acmelike.datasets.reading import read_episodes

__all__ = ['Dataset', 'Episodes', 'Layout', 'read_episodes']
