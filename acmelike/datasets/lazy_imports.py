"""h5py and PyArrow, imported on first use: most runs never need them."""

import importlib
from typing import Any


class _LazyModule:
  def __init__(self, name: str):
    self._name = name

  def __getattr__(self, member: str) -> Any:
    return getattr(importlib.import_module(self._name), member)


h5py = _LazyModule('h5py')
pa, pc = _LazyModule('pyarrow'), _LazyModule('pyarrow.compute')
pq, pa_csv = _LazyModule('pyarrow.parquet'), _LazyModule('pyarrow.csv')
