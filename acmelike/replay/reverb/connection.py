"""One run's link to its tables on a server, which it may have started."""

import pathlib
import secrets
import shutil
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from acmelike.core import Items
from acmelike.errors import UsageError
from acmelike.replay.reverb import decoding, encoding
from acmelike.replay.reverb.client import Client
from acmelike.replay.reverb.server import Server
from acmelike.replay.reverb.table_spec import Column, TableSpec, to_columns

_ADVICE = "`acmelike serve`, with this run's gin files and bindings, serves its tables."


class Destination(NamedTuple):
  """Where a `Writer`, on any machine, puts its items."""

  address: str
  timeout_seconds: float
  tables: tuple[str, ...]
  columns: tuple[Column, ...]


class Writer:
  def __init__(self, destination: Destination):
    self._destination = destination
    self.encoder = encoding.Encoder(destination.columns)
    self.client = Client(destination.address, destination.timeout_seconds)

  def write(
    self, items: Items, first_key: int, priority: float, table: str | None = None
  ) -> None:
    """Item i gets the key `first_key` + i, so a second attempt adds no duplicates."""
    (kept,) = np.nonzero(np.asarray(items.valid))
    arrays = to_columns(items.data, self._destination.columns)
    if len(kept) < len(items.valid):
      arrays = [array[kept] for array in arrays]
    keys = np.uint64(first_key) + kept.astype(np.uint64)
    for name in [table] if table else self._destination.tables:
      self.client.insert(name, self.encoder, keys, priority, arrays)


class Connection(Writer):
  """Joins the server at `address`, or with None starts one from `restore`, if any."""

  def __init__(
    self,
    specs: Sequence[TableSpec],
    taking_inserts: Sequence[str],
    address: str | None,
    timeout_seconds: float,
    restore: pathlib.Path | None,
  ):
    self.server = None
    if address is None:
      self.server = Server(specs, restore=restore)
      address = self.server.address
    self.destination = Destination(
      address, timeout_seconds, tuple(taking_inserts), specs[0].columns or ()
    )
    super().__init__(self.destination)
    # From the system, not from the seed: a rerun must not collide with live keys.
    self._first_key = self._next_key = encoding.KEY_FLOOR + secrets.randbits(62)
    self.priority = 1.0  # Of new items.
    try:
      self.sizes_at_first = check_tables(self.client, specs, _ADVICE)
    except BaseException:
      self.close()
      raise

  def reserve_keys(self, count: int) -> int:
    """The first of `count`. Keys rise with the parameters' version, then the item."""
    self._next_key += count
    return self._next_key - count

  @property
  def has_written(self) -> bool:
    return self._next_key > self._first_key

  def are_own(self, keys: np.ndarray) -> bool:
    return self._first_key <= int(keys.min()) and int(keys.max()) < self._next_key

  def save(self, target: pathlib.Path) -> None:
    """Another's server keeps its checkpoint. Our own hands it over."""
    path = self.client.checkpoint()
    if self.server:
      shutil.move(path, target)

  def close(self) -> None:
    self.client.close()
    if self.server:
      self.server.close()


def check_tables(
  client: Client, specs: Sequence[TableSpec], advice: str
) -> dict[str, int]:
  """The sizes of the server's tables, if they are as the specs say."""
  tables = client.tables()
  for spec in specs:
    if spec.name not in tables:
      lines = [f'has no table {spec.name!r}, only {sorted(tables)}.']
    elif lines := spec.differences(decoding.spec_from(tables[spec.name])):
      lines.insert(0, f'has a table {spec.name!r} that does not fit:')
    else:
      continue
    misfit = '\n  '.join(lines)
    raise UsageError(f'The Reverb server at {client.address} {misfit}\n{advice}')
  return {name: table.size for name, table in tables.items()}
