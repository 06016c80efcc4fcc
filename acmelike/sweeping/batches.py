"""Which of a sweep's runs train together, under `vmap`."""

import collections
import math
from collections.abc import Mapping, Sequence
from typing import Any

from acmelike.errors import UsageError
from acmelike.sweeping.plan import Run, Setting

_MOST = 64  # Each keeps files open, and a thread.

Traced = Mapping[Setting, Mapping[str, Any]]  # What `vmapping.find_groups` found.


def check_all_vary(traced: Traced) -> None:
  """Raises unless all the settings of each recipe can share a program."""
  firsts: dict[tuple[str, ...], Setting] = {}
  for setting, found in traced.items():
    first = firsts.setdefault(setting.files, setting)
    if 'obstacle' in found:
      reason = f'{setting.label} cannot run under vmap: {found["obstacle"]}.'
    elif found['like'] != traced[first]['like']:
      pairs = zip(first.bindings, setting.bindings, strict=True)
      before, now = (
        ', '.join(x) for x in zip(*(x for x in pairs if x[0] != x[1]), strict=True)
      )
      reason = (
        f'{before} and {now} cannot vary under vmap: they give programs that differ in '
        'more than their numbers.'
      )
    else:
      continue
    raise UsageError(f'No run was started. {reason} Leave out --vmap.')


def divide(runs: Sequence[Run], traced: Traced, slots: int) -> list[list[Run]]:
  """Into batches of like runs, which fit in memory and keep every slot busy."""
  groups, batches = collections.defaultdict(list), []
  for run in runs:
    if 'like' in traced.get(run.setting, {}):
      groups[traced[run.setting]['like']].append(run)
    else:
      batches.append([run])
  share = math.ceil(sum(map(len, groups.values())) / slots)
  for group in groups.values():
    group.sort(key=lambda run: run.setting.label)  # Each setting is traced in few.
    most = max(1, min(_MOST, share, traced[group[0].setting]['most'] // slots))
    n, count = len(group), math.ceil(len(group) / most)
    batches += [group[n * i // count : n * (i + 1) // count] for i in range(count)]
  return batches
