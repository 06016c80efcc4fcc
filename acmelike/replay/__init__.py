"""Tables: replay buffers, queues and datasets. They hold items and hand out batches."""

from acmelike.replay.generations import GenerationTable
from acmelike.replay.mixed import MixedTable, mix_with_dataset
from acmelike.replay.prioritized import PrioritizedTable
from acmelike.replay.queue import Queue
from acmelike.replay.reverb.table import ReverbTable
from acmelike.replay.reverb.table_spec import MinSize, SampleToInsertRatio
from acmelike.replay.uniform import DatasetTable, UniformTable

__all__ = [
  'DatasetTable',
  'GenerationTable',
  'MinSize',
  'MixedTable',
  'PrioritizedTable',
  'Queue',
  'ReverbTable',
  'SampleToInsertRatio',
  'UniformTable',
  'mix_with_dataset',
]
