"""The arguments of `make_environment` besides a name, which it documents."""

import typing
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from acmelike.components import Count, Index, Positive, check
from acmelike.core.costs import check_names


class Options(NamedTuple):
  kwargs: Mapping[str, Any] | None = None
  time_limit: Count | None = None
  action_repeat: Count = 1
  cost_fn: Callable[..., Any] | None = None
  num_workers: Index | None = None
  timeout_seconds: Positive | None = None
  log_info: Sequence[str] = ()
  python: str | None = None
  max_restarts: Index = 0

  def checked(self) -> 'Options':
    hints = typing.get_type_hints(Options, include_extras=True)
    checked = Options._make(
      check(f'make_environment.{name}', value, hints[name])
      for name, value in self._asdict().items()
    )
    if checked.log_info:
      check_names(checked.log_info, 'entry of make_environment.log_info')
    return checked._replace(log_info=tuple(sorted(set(checked.log_info))))
