"""What a report says besides its results."""

import dataclasses
import os


@dataclasses.dataclass
class Notes:
  skipped: list[dict[str, str]] = dataclasses.field(default_factory=list)
  warnings: list[str] = dataclasses.field(default_factory=list)

  def skip(self, path: os.PathLike[str], reason: str) -> None:
    self.skipped.append({'path': printable(path), 'reason': printable(reason)})

  def warn(self, message: str) -> None:
    self.warnings.append(printable(message))


def printable(value: object) -> str:
  """Spells out control characters, and the bytes of a name that is not Unicode."""
  return ''.join(c if c.isprintable() else ascii(c)[1:-1] for c in str(value))


def listed(names: list[str], most: int = 6) -> str:
  more = f' and {len(names) - most} more' if len(names) > most else ''
  return '; '.join(names[:most]) + more
