"""Reads Parquet files, with their size checked before anything is unpacked."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any

from acmelike.datasets import buffers
from acmelike.datasets.formats.files import File
from acmelike.datasets.lazy_imports import pa, pc, pq
from acmelike.datasets.tabular.cells import CellParser
from acmelike.datasets.tabular.columns import names_unit
from acmelike.datasets.tabular.tables import Block, Table, numbered
from acmelike.utils import limits

_SHORT_BYTES = 64
_MOST_SPARE = 64


def read_parquet(file: File) -> Table:
  metadata = pq.read_metadata(file.stream)
  texts = [leaf.path for leaf in metadata.schema if leaf.physical_type == 'BYTE_ARRAY']
  parquet = pq.ParquetFile(
    file.stream,
    metadata=metadata,
    read_dictionary=texts,  # One long text, repeated on every row, then stays one.
    buffer_size=2**16,
    pre_buffer=False,
  )
  paths = {'/'.join(path): path for path in _paths(parquet.schema_arrow, ())}
  spare = _spare(metadata, paths)

  def blocks(wanted: Sequence[str]) -> Iterator[Block]:
    tops = list(dict.fromkeys(paths[name][0] for name in wanted))
    buffers.require_room(size := _checked_size(file, metadata, tops), file.name)
    rows = min(max(1, limits.BLOCK_BYTES * metadata.num_rows // max(size, 1)), 2**16)
    tops = list(dict.fromkeys([*tops, *(paths[name][0] for name in spare)]))
    start = 1
    for batch in parquet.iter_batches(rows, columns=tops, use_threads=False):
      place = numbered(file.name, 'row', range(start, start + len(batch)))
      yield Block(len(batch), functools.partial(_column, batch, paths), place)
      start += len(batch)

  names = ['/'.join(path) for path in _paths(parquet.schema_arrow, ())]
  parser = CellParser(file.name, file.allowance)
  return Table(file.name, 'Parquet', names, blocks, parser, spare=spare)


def whole_columns(file: File) -> dict[str, Any]:
  """All of a small file, as Arrow arrays."""
  parquet = pq.ParquetFile(file.stream)
  names = parquet.schema_arrow.names
  limits.require_memory(_checked_size(file, parquet.metadata, names), file.name)
  table = parquet.read(use_threads=False)
  return {name: table[name].combine_chunks() for name in names}


def _paths(fields: Any, path: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
  for field in fields:
    if pa.types.is_struct(field.type) and len(path) < limits.MAX_DEPTH:
      yield from _paths(field.type, (*path, field.name))
    else:
      yield (*path, field.name)


def _spare(metadata: Any, paths: dict[str, tuple[str, ...]]) -> list[str]:
  """The columns of one short value a row, unless they are nested among larger ones."""
  groups = [metadata.row_group(i) for i in range(metadata.num_row_groups)]
  large = {
    leaf.path.split('.')[0]
    for i, leaf in enumerate(metadata.schema)
    if leaf.max_repetition_level
    or (leaf.length or 0) > _SHORT_BYTES
    or any(
      g.column(i).total_uncompressed_size > _SHORT_BYTES * (g.num_rows + 100)
      for g in groups
    )
  }
  names = [name for name, path in paths.items() if path[0].split('.')[0] not in large]
  return sorted(names, key=lambda name: not names_unit(name))[:_MOST_SPARE]


def _column(batch: Any, paths: dict[str, tuple[str, ...]], name: str) -> Any:
  top, *inner = paths[name]
  return pc.struct_field(batch[top], inner) if inner else batch[top]


def _checked_size(file: File, metadata: Any, tops: list[str]) -> int:
  """The bytes of these columns as float32. Runs of one value take none in the file."""
  leaves, prefixes = list(metadata.schema), tuple(f'{top}.' for top in tops)
  used = [i for i, leaf in enumerate(leaves) if f'{leaf.path}.'.startswith(prefixes)]
  size = 0
  for group in map(metadata.row_group, range(metadata.num_row_groups)):
    for index in used:
      chunk = group.column(index)
      values = max(chunk.num_values, group.num_rows)
      width = max(4, leaves[index].length or 0)
      file.allowance.spend(max(chunk.total_uncompressed_size, values * width))
      size += 4 * values
  return size
