"""Whether the user has said to trust the runs that are being opened."""

import contextlib
import contextvars
from collections.abc import Iterator

from acmelike.errors import UsageError

_GIVEN = contextvars.ContextVar('trust', default=False)


@contextlib.contextmanager
def trusting(trust: bool) -> Iterator[None]:
  """With True, runs opened within this may run code, and so may those they name."""
  if not isinstance(trust, bool):  # Such as 'no', which is true.
    raise UsageError(f'trust must be True or False, but is {trust!r}.')
  token = _GIVEN.set(trust or _GIVEN.get())
  try:
    yield
  finally:
    _GIVEN.reset(token)


def is_given() -> bool:
  return _GIVEN.get()
