"""A plant's log as rows, and in each tabular format."""

import csv
import datetime
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose, assert_array_equal

each_format = pytest.mark.parametrize('kind', ['csv', 'jsonl', 'parquet'])
VALUES = ('obs_0', 'obs_1', 'action', 'reward')
START = datetime.datetime(2026, 1, 1, 8, 57)


def write(folder, rows, kind='csv'):
  path = folder / f'log.{kind}'
  names = list(dict.fromkeys(name for row in rows for name in row))
  if kind == 'csv':
    with path.open('w', newline='', encoding='utf-8') as file:
      writer = csv.DictWriter(file, names)
      writer.writeheader()
      writer.writerows(rows)
  elif kind == 'jsonl':
    path.write_text('\n'.join(json.dumps(row, default=str) for row in rows))
  else:
    table = {name: [row.get(name) for row in rows] for name in names}
    for name, cells in table.items():
      if any(isinstance(cell, str) for cell in cells):
        table[name] = [None if cell is None else str(cell) for cell in cells]
    pq.write_table(pa.table(table), path)
  return path


def steps(count, seed=0, level=10, **columns):
  """A tank's rows. A column is a value, or a function of the row's number."""
  rng = np.random.default_rng(seed)
  values = rng.normal(size=(count, 4))
  values[:, :2] = level + 0.3 * values[:, :2].cumsum(axis=0)
  return [
    {name: x(i) if callable(x) else x for name, x in columns.items()}
    | dict(zip(VALUES, row, strict=True))
    for i, row in enumerate(values.round(3).tolist())
  ]


def summary(rows, function=np.sum, **labels):
  return labels | {n: round(float(function([r[n] for r in rows])), 3) for n in VALUES}


def minutes(i):
  return START + datetime.timedelta(minutes=i)


def assert_reads_as(episodes, parts):
  assert_array_equal(episodes.lengths, [len(part) for part in parts])
  assert_allclose(episodes.rewards, [row['reward'] for part in parts for row in part])
