"""How a table describes itself to a replay server."""

from typing import Any, Protocol

from acmelike.core import find
from acmelike.errors import UsageError

# 'batch_size', with a 'dataset' or else these, where they differ from a uniform
# table's: 'sampler', 'priority_exponent', 'max_size', 'min_size', 'max_times_sampled'.
Terms = dict[str, Any]


class Describable(Protocol):
  def reverb_terms(self, inserted: int) -> list[Terms]:
    """Of each table on the server, given the number of items in an insert."""


def terms_of(table: Any, inserted: int) -> list[Terms]:
  if described := find(Describable, table):
    return described.reverb_terms(inserted)
  raise UsageError(
    f'Reverb has no table like a {type(table).__name__}. In place of the overlay, '
    "bind Phase.table = @ReverbTable, and describe it in Reverb's terms."
  )
