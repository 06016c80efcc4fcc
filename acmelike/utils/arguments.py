"""What the subcommands' Python functions accept in place of a flag's value."""

import os
from collections.abc import Sequence

AnyPath = str | os.PathLike[str]


def as_list(given: Sequence[AnyPath] | AnyPath) -> list[str]:
  """One value of a repeatable flag, or several."""
  values = [given] if isinstance(given, str | os.PathLike) else given
  return [os.fspath(value) for value in values]
