"""Reverb's own client, by each of its ways. It runs in the server's environment."""

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import reverb
import tensorflow as tf

from workloads import protocol


def _inserters(client: Any, item: dict[str, np.ndarray]) -> dict[str, Any]:
  def trajectory_writer(count: int) -> None:
    with client.trajectory_writer(num_keep_alive_refs=1) as writer:
      for _ in range(count):
        writer.append(item)
        squeezed = {name: column[-1] for name, column in writer.history.items()}
        writer.create_item('replay', 1.0, squeezed)

  def structured_writer(count: int) -> None:
    step = reverb.structured_writer.create_reference_step(item)
    pattern = {name: column[-1] for name, column in step.items()}
    config = reverb.structured_writer.create_config(pattern, 'replay')
    writer = client.structured_writer([config])
    for _ in range(count):
      writer.append(item)
    writer.end_episode()

  def writer(count: int) -> None:
    with client.writer(max_sequence_length=1, max_in_flight_items=1000) as writer:
      for _ in range(count):
        writer.append(item)
        writer.create_item('replay', 1, 1.0)

  return {way.__name__: way for way in (writer, trajectory_writer, structured_writer)}


def _samplers(
  address: str, item: dict[str, np.ndarray], batch: int, by_timestep: bool
) -> Iterator[tuple[str, Callable[[int], None]]]:
  """The plain `writer`'s items are read as time steps, and the others' whole."""
  kind = reverb.TimestepDataset if by_timestep else reverb.TrajectoryDataset

  def draw(count: int, batches: Any) -> None:
    for sample in itertools.islice(batches, count // batch):
      for column in sample.data.values():
        column.numpy()

  for workers in (1, 2):
    dataset = kind(
      address,
      'replay',
      {name: tf.as_dtype(x.dtype) for name, x in item.items()},
      {name: tf.TensorShape(x.shape) for name, x in item.items()},
      max_in_flight_samples_per_worker=2 * batch,
      num_workers_per_iterator=workers,
    )
    name = f'{kind.__name__}, {workers} workers'
    yield name, functools.partial(draw, batches=iter(dataset.batch(batch)))


def measure(address: str, columns: Any, batch: int, seconds: float) -> protocol.Json:
  rng, client = np.random.default_rng(0), reverb.Client(address)
  item = {name: rng.random(shape, np.float32) for name, shape in columns.items()}
  rates: protocol.Json = {'insert': {}, 'sample': {}}
  for way, insert in _inserters(client, item).items():
    client.reset('replay')
    rates['insert'][way] = protocol.rate_for(seconds, insert, 8 * batch)
    for name, sample in _samplers(address, item, batch, way == 'writer'):
      rates['sample'][f'{name}, after {way}'] = protocol.rate_for(
        seconds, sample, 8 * batch
      )
  return rates


protocol.serve(measure)
