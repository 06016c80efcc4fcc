"""Tables: they hold items and hand out batches."""

from acmelike.replay.mixed import MixedTable, mix_with_dataset
from acmelike.replay.prioritized import PrioritizedTable
from acmelike.replay.queue import Queue
from acmelike.replay.uniform import DatasetTable, UniformTable

__all__ = [
  'DatasetTable',
  'MixedTable',
  'PrioritizedTable',
  'Queue',
  'UniformTable',
  'mix_with_dataset',
]
