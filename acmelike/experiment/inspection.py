"""Reads a dataset as a run with some gin configuration would."""

from collections.abc import Sequence

import gin

from acmelike.datasets import Dataset, Episodes, read_episodes
from acmelike.experiment.configuration import configured


def read_as_configured(
  path: str, gin_files: Sequence[str], gin_bindings: Sequence[str]
) -> Episodes:
  """Only the layout counts, so the files may be a whole run's or hold nothing else."""
  with configured(gin_files, gin_bindings):
    layout = gin.get_bindings(Dataset).get('layout')
    return read_episodes(path, layout or Dataset(path).layout)
