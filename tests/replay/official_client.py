"""Reverb's own client, in the server's environment. It writes back what it reads."""

import sys

import numpy as np
import reverb
import tensorflow as tf

address = sys.argv[1]
client = reverb.Client(address)

for size in ('small', 'large'):
  dataset = reverb.TrajectoryDataset.from_table_signature(
    address, size, 1, max_samples=4
  )
  steps = [{name: x.numpy() for name, x in item.data.items()} for item in dataset]
  with client.trajectory_writer(num_keep_alive_refs=4) as writer:
    for step in steps:  # Into chunks of several steps, one for each column.
      writer.append(step)
    for i in range(4):
      writer.create_item(size, 1.0, {k: x[i] for k, x in writer.history.items()})
    writer.flush()

# Its Python writers take no bfloat16, and its TensorFlow op does.
(item,) = reverb.TrajectoryDataset.from_table_signature(
  address, 'bfloat16', 1, max_samples=1
)
reverb.TFClient(address).insert(
  [item.data['x'][0]], tf.constant(['bfloat16']), tf.constant([1.0], tf.float64)
)

# A sequence, cut from two delta-encoded chunks.
with client.writer(max_sequence_length=3, delta_encoded=True, chunk_length=2) as writer:
  for n in (250, 3, 200, 7):
    writer.append([np.array([n, 255 - n], np.uint8), tf.constant(n / 2)])
  writer.create_item('sequences', 3, 1.0)
