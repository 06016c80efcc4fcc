"""The one form in which flat arrays and files of rows are handed to `Rows`."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from acmelike.datasets.cells import CellParser


@dataclasses.dataclass(frozen=True)
class Block:
  """Some consecutive rows.

  Attributes:
    get: a column's cells, by its name: a NumPy array, an Arrow array or a list.
    place: from a row's index here to its file and number. It outlives the block, so
      it must not hold the cells.
    broken: why rows could not be split into cells at all, by their index.
  """

  size: int
  get: Callable[[str], Any]
  place: Callable[[int], str]
  broken: dict[int, str] = dataclasses.field(default_factory=dict)


@dataclasses.dataclass(frozen=True)
class Table:
  """One file of rows.

  Attributes:
    blocks: the rows, given the names of the columns that may be asked for.
    standard: its names are its format's own, so recognising them is no guess.
    discrete: whether its actions are, if it says.
    time_limit: the length of episodes, for a format that leaves it unsaid.
  """

  name: str
  format: str
  columns: Sequence[str]
  blocks: Callable[[Sequence[str]], Iterator[Block]]
  parser: CellParser
  standard: bool = False
  environment: str | None = None
  discrete: bool | None = None
  time_limit: int | None = None
  notes: Sequence[str] = ()


def numbered(name: str, unit: str, numbers: Any) -> Callable[[int], str]:
  """A `place`. Consecutive numbers take no memory."""
  if len(numbers) and numbers[-1] - numbers[0] == len(numbers) - 1:
    numbers = range(numbers[0], numbers[-1] + 1)
  return lambda row: f'{name}, {unit} {numbers[row]}'
