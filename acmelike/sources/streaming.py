"""A dataset's items, written to shards once and then found there."""

import pathlib
from collections.abc import Iterator

from acmelike.datasets import items, spilling
from acmelike.datasets.shard_store import ShardStore, digest
from acmelike.errors import UsageError
from acmelike.replay.streamed import Shards, StreamedItems, as_records
from acmelike.utils.progress import say

SHARD_BYTES = 2**30
_MOST_ITEMS = 2**31 - 1  # Slots are int32.


def streamed_items(
  adding: items.Adding, fingerprint: str, store: ShardStore
) -> StreamedItems | None:
  """None if the adder makes nothing. `fingerprint` is that of the episodes."""
  origin = adding.origin
  if adding.most_items > _MOST_ITEMS:
    raise UsageError(
      f'{origin} makes {adding.most_items:,} items, and a table holds at most '
      f'{_MOST_ITEMS:,}. Use a part of it.'
    )

  def fill(folder: pathlib.Path) -> list[str]:
    spilling.require_disk(adding.most_bytes, f'The table of {origin}', store.folder)
    say(f'Writing up to {adding.most_items:,} items to shards in {store.folder}.')
    return list(dict.fromkeys(_write(adding, folder)))

  key = digest(fingerprint, adding.identity())
  if entry := store.find('items', key):
    say(f'Using the shards in {entry.path}.')
  entry = entry or store.get('items', key, fill)
  paths = [entry.path / name for name in entry.notes]
  return StreamedItems(Shards(paths, adding.item, entry)) if paths else None


def _write(adding: items.Adding, folder: pathlib.Path) -> Iterator[str]:
  """Yields the name of the shard that took each chunk."""
  written = 0
  for records in map(as_records, adding):
    if len(records):
      yield (name := f'{written // SHARD_BYTES:05}.bin')
      with open(folder / name, 'ab', buffering=0) as file:
        spilling.write(file, records)
      written += records.nbytes
