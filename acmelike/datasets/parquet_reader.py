"""Reads Parquet files, with their size checked before anything is unpacked."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any

from acmelike.datasets.cells import CellParser
from acmelike.datasets.files import File
from acmelike.datasets.tables import Block, Table, numbered
from acmelike.storage import limits


def read_parquet(file: File) -> Table:
  import pyarrow.parquet as pq

  metadata = pq.read_metadata(file.stream)
  leaves = [metadata.schema.column(i) for i in range(metadata.num_columns)]
  parquet = pq.ParquetFile(
    file.stream,
    metadata=metadata,
    # One long text, repeated on every row, then stays one.
    read_dictionary=[
      leaf.path for leaf in leaves if leaf.physical_type == 'BYTE_ARRAY'
    ],
    buffer_size=2**16,
    pre_buffer=False,
  )
  paths = {'/'.join(path): path for path in _paths(parquet.schema_arrow, ())}

  def blocks(wanted: Sequence[str]) -> Iterator[Block]:
    tops = list(dict.fromkeys(paths[name][0] for name in wanted))
    size = _checked_size(file, metadata, leaves, tops)
    rows = max(1, limits.BLOCK_BYTES * metadata.num_rows // max(size, 1))
    start = 1
    for batch in parquet.iter_batches(
      min(rows, 2**16), columns=tops, use_threads=False
    ):
      place = numbered(file.name, 'row', range(start, start + len(batch)))
      yield Block(len(batch), functools.partial(_column, batch, paths), place)
      start += len(batch)

  names = ['/'.join(path) for path in _paths(parquet.schema_arrow, ())]
  return Table(
    file.name, 'Parquet', names, blocks, CellParser(file.name, file.allowance)
  )


def whole_columns(file: File) -> dict[str, Any]:
  """All of a small file, as Arrow arrays."""
  import pyarrow.parquet as pq

  parquet = pq.ParquetFile(file.stream)
  metadata, names = parquet.metadata, parquet.schema_arrow.names
  leaves = [metadata.schema.column(i) for i in range(metadata.num_columns)]
  _checked_size(file, metadata, leaves, names)
  table = parquet.read(use_threads=False)
  return {name: table[name].combine_chunks() for name in names}


def _paths(fields: Any, path: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
  import pyarrow as pa

  for field in fields:
    if pa.types.is_struct(field.type) and len(path) < limits.MAX_DEPTH:
      yield from _paths(field.type, (*path, field.name))
    else:
      yield (*path, field.name)


def _column(batch: Any, paths: dict[str, tuple[str, ...]], name: str) -> Any:
  import pyarrow.compute as pc

  top, *inner = paths[name]
  return pc.struct_field(batch[top], inner) if inner else batch[top]


def _checked_size(file: File, metadata: Any, leaves: list[Any], tops: list[str]) -> int:
  """The bytes of these columns as float32. Runs of one value take none in the file."""
  prefixes = tuple(f'{top}.' for top in tops)
  used = [i for i, leaf in enumerate(leaves) if f'{leaf.path}.'.startswith(prefixes)]
  size = 0
  for group in map(metadata.row_group, range(metadata.num_row_groups)):
    for index in used:
      chunk = group.column(index)
      values = max(chunk.num_values, group.num_rows)
      width = max(4, leaves[index].length or 0)
      file.allowance.spend(max(chunk.total_uncompressed_size, values * width))
      size += 4 * values
  limits.require_memory(size, file.name)
  return size
