"""What the readers of flat arrays and of files of rows hand to `Rows`."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from acmelike.datasets.tabular.cells import CellParser


@dataclasses.dataclass(frozen=True)
class Block:
  """Some consecutive rows. `broken` says why any could not be split into cells."""

  size: int
  get: Callable[[str], Any]  # A column's cells: a NumPy array, Arrow array or list.
  # From a row's index to its file and number. It outlives the block, so it must not
  # hold the cells.
  place: Callable[[int], str]
  broken: dict[int, str] = dataclasses.field(default_factory=dict)


@dataclasses.dataclass(frozen=True)
class Table:
  """One file of rows. `blocks` takes the columns that may be asked for."""

  name: str
  format: str
  columns: Sequence[str]
  blocks: Callable[[Sequence[str]], Iterator[Block]]
  parser: CellParser
  standard: bool = False  # Its names are its format's, so recognising them is no guess.
  environment: str | None = None
  discrete: bool | None = None  # Whether its actions are, if it says.
  time_limit: int | None = None  # For a format that does not mark truncation.
  notes: Sequence[str] = ()
  # Columns of one value a row, which blocks give without being asked. None for arrays,
  # which no one adds rows to by hand.
  spare: Sequence[str] | None = None


def numbered(name: str, unit: str, numbers: Any) -> Callable[[int], str]:
  """A `place`. Consecutive numbers take no memory."""
  if len(numbers) and numbers[-1] - numbers[0] == len(numbers) - 1:
    numbers = range(numbers[0], numbers[-1] + 1)
  return lambda row: f'{name}, {unit} {numbers[row]}'
