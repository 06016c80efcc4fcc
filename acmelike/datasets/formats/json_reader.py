"""Reads JSON Lines: a step on each line, or a batch of columns, as RLlib writes."""

import itertools
import json
from collections.abc import Iterator
from typing import Any

import numpy as np

from acmelike.datasets import buffers
from acmelike.datasets.formats.files import File
from acmelike.datasets.layout import Layout
from acmelike.datasets.tabular.cells import PACKED, CellParser
from acmelike.datasets.tabular.columns import is_usual, key
from acmelike.datasets.tabular.tables import Block, Table, numbered
from acmelike.errors import UsageError
from acmelike.utils import limits

_MOST_TEXT_PER_BYTE = 20  # With keys and next observations, 10 is usual.

Record = dict[str, Any]
Line = tuple[int, Record | str]  # Its number, and its object or why it has none.


def read_json(file: File, layout: Layout) -> Table:
  buffers.require_room(file.size / _MOST_TEXT_PER_BYTE, file.name)
  groups = _groups(file, layout.drop_bad_rows)
  first = next(groups, [])
  records = [record for _, record in first if isinstance(record, dict)]
  if not records:
    raise UsageError(f'{file.name} holds no JSON objects.')
  parser = CellParser(file.name, file.allowance)
  groups = itertools.chain([first], groups)
  batched = _is_batch(records[0])
  if batched:
    records = [_batch(record, file.name) for record in records]
  names = list(dict.fromkeys(name for record in records for name in record))

  def blocks(wanted: Any) -> Iterator[Block]:
    for group in groups:
      if batched:
        yield from (_batch_block(file.name, line, parser) for line in group)
      else:
        yield _step_block(file.name, group, names)

  if batched:
    return Table(file.name, 'JSON Lines (batches)', names, blocks, parser)
  spare = [name for name in names if not isinstance(records[0].get(name), list)]
  return Table(file.name, 'JSON Lines', names, blocks, parser, spare=spare)


def _groups(file: File, lenient: bool) -> Iterator[list[Line]]:
  """Lines, a block's worth at a time."""
  text = file.text()
  group: list[Line] = []
  size = 0
  for number, line in enumerate(iter(lambda: file.line(text), ''), start=1):
    if line.isspace():
      continue
    if not size and not group and line.lstrip().startswith('['):
      raise UsageError(
        f'{file.name}, line {number} begins a list, but JSON Lines has one object on '
        "each line. In pandas: to_json(path, orient='records', lines=True)."
      )
    try:
      record = json.loads(line)
      if not isinstance(record, dict):
        raise ValueError('another kind of value')
      group.append((number, _flatten(record, limits.MAX_DEPTH)))
    except (ValueError, RecursionError) as error:
      if not lenient:
        reason = 'nested too deeply' if isinstance(error, RecursionError) else error
        hint = '' if line.endswith('\n') else ' Is the file cut off?'
        raise UsageError(
          f'{file.name}, line {number} is not one whole JSON object '
          f'({getattr(error, "msg", reason)}).{hint}'
        ) from None
      group.append((number, 'the line is not one whole JSON object'))
    size += len(line)
    if size > limits.BLOCK_BYTES // 2:
      yield group
      group, size = [], 1
  if group:
    yield group


def _flatten(record: Record, depth: int) -> Record:
  """{'obs': {'x': 1}} becomes {'obs/x': 1}."""
  if dict not in map(type, record.values()):
    return record
  if not depth:
    raise RecursionError
  flat = {}
  for name, value in record.items():
    if isinstance(value, dict):
      flat.update({f'{name}/{k}': v for k, v in _flatten(value, depth - 1).items()})
    else:
      flat[name] = value
  return flat


def _step_block(file: str, group: list[Line], names: list[str]) -> Block:
  records = [record if isinstance(record, dict) else {} for _, record in group]
  place = numbered(file, 'line', np.array([number for number, _ in group]))
  for name in filter(is_usual, sorted(set().union(*records).difference(names))):
    row = next(row for row, record in enumerate(records) if name in record)
    raise UsageError(f'{place(row)} has {name!r}, which the first lines lack.')
  return Block(
    size=len(group),
    get=lambda name: [record.get(name) for record in records],
    place=place,
    broken={row: why for row, (_, why) in enumerate(group) if isinstance(why, str)},
  )


def _is_batch(record: Record) -> bool:
  rewards = [value for name, value in record.items() if key(name) == 'rewards']
  has_many = any(isinstance(value, list) and len(value) > 1 for value in rewards)
  return has_many or record.get('type') in ('SampleBatch', 'MultiAgentBatch')


def _batch(record: Record, where: str) -> Record:
  """A batch's columns. RLlib may wrap even one agent's in a MultiAgentBatch."""
  if record.get('type') != 'MultiAgentBatch':
    return {name: value for name, value in record.items() if name != 'type'}
  paths = [name.split('/', 2) for name in record if name.startswith('policy_batches/')]
  if len(policies := sorted({path[1] for path in paths})) != 1:
    raise UsageError(f'{where} must hold one policy, but has {limits.some(policies)}.')
  return {path[2]: record['/'.join(path)] for path in paths}


def _batch_block(file: str, line: Line, parser: CellParser) -> Block:
  number, record = line
  where = f'{file}, line {number}'
  if isinstance(record, str):  # Not a row, and so not to be dropped as one.
    raise UsageError(f'{where}: {record}. Is the file cut off?')
  batch = _batch(record, where)
  lengths = [len(value) for value in batch.values() if isinstance(value, list)]
  size = max(lengths, key=lengths.count, default=1)

  def get(name: str) -> Any:
    cells = batch.get(name)
    if isinstance(cells, str) and cells.startswith(PACKED):
      cells = batch[name] = parser.unpack(cells, f'{where}, column {name!r}')
    if not isinstance(cells, list | np.ndarray) or not getattr(cells, 'ndim', 1):
      raise UsageError(f'{where}, column {name!r}: it is missing, or not a list.')
    if len(cells) != size:
      raise UsageError(
        f'{where}, column {name!r}: it has {len(cells):,} values, but the other '
        f'columns have {size:,}.'
      )
    return cells

  return Block(size, get, numbered(where, 'item', range(size)))
