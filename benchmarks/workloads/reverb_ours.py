"""Our Reverb client. Like the official one, it flushes after eight batches."""

import os
import pathlib
from typing import Any

import numpy as np

from acmelike.core import Items
from acmelike.replay.reverb.connection import Destination, Writer
from acmelike.replay.reverb.encoding import KEY_FLOOR
from acmelike.replay.reverb.table_spec import columns_of
from workloads import protocol


def _cpu_seconds(pid: int) -> float:
  fields = pathlib.Path(f'/proc/{pid}/stat').read_text().rpartition(')')[2].split()
  return (int(fields[11]) + int(fields[12])) / os.sysconf('SC_CLK_TCK')


def measure(
  address: str, columns: Any, batch: int, seconds: float, server_pid: int
) -> protocol.Json:
  rng = np.random.default_rng(0)
  data = {
    k: rng.random((8 * batch, *shape), np.float32) for k, shape in columns.items()
  }
  writer = Writer(Destination(address, 30, ('replay',), columns_of(data)))
  writer.client.reset('replay')
  done = 0

  def insert(count: int) -> None:
    nonlocal done
    writer.write(Items(data, np.ones(count, bool)), KEY_FLOOR + done, 1.0)
    done += count

  def sample(count: int) -> None:
    nonlocal done
    for _ in range(count // batch):
      writer.client.sample('replay', writer.encoder, batch)
      done += batch

  results = {}
  for work in (insert, sample):
    items, cpu = done, _cpu_seconds(server_pid)
    rate = protocol.rate_for(seconds, work, 8 * batch)
    cost = (_cpu_seconds(server_pid) - cpu) / (done - items)
    results[work.__name__] = {'rate': rate, 'server_seconds': cost}
  return results


protocol.serve(measure)
