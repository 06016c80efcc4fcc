"""Tables: they hold items and hand out batches."""

from acmelike.replay.mixed import MixedTable, mix_with_dataset
from acmelike.replay.queue import Queue
from acmelike.replay.uniform import DatasetTable, UniformTable

__all__ = ['DatasetTable', 'MixedTable', 'Queue', 'UniformTable', 'mix_with_dataset']
