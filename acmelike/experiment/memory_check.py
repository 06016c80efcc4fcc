"""Refuses a phase that cannot fit, and names the settings to lower."""

import contextlib
import math
import re
from collections.abc import Iterator

import gin
import jax

from acmelike.config import gin_parsing
from acmelike.core import Tree, find
from acmelike.core.abilities import MeasuresMemory
from acmelike.errors import UsageError
from acmelike.experiment.phase import BuiltPhase
from acmelike.loop import LoopState, memory
from acmelike.utils import limits

_A_SIZE = re.compile(r'(.*\.)?(num_|NUM_)\w+|.*(size|sizes|length|width|generations)')
_MOST_ROWS = 2**31


def check_fits(phase: BuiltPhase, shapes: LoopState) -> None:
  loop, simulators = phase.loop, 0.0
  host = find(MeasuresMemory, phase.environment)
  if host and loop.source and loop.lag is None:
    simulators = host.bytes_for(loop.steps_per_call // phase.adder.period)
  if short := memory.shortage(loop, shapes, simulators):
    raise UsageError(
      f'This run does not fit {short.where}: it needs '
      f'{limits.in_words(short.needed)} or more, and '
      f'{limits.in_words(short.available)} is available. Most is for {short.culprit}. '
      f'Lower {_in_words(_settings_behind(short.shapes))}.'
    )


@contextlib.contextmanager
def explaining_overflow() -> Iterator[None]:
  """JAX cannot even trace an array with an axis longer than an int32 counts."""
  try:
    yield
  except OverflowError:
    sizes = dict(list(_sizes().items())[:2])
    rows = next(iter(sizes.values()), 0)
    if rows >= _MOST_ROWS:
      sizes = {name: size for name, size in sizes.items() if size == rows}
    elif (rows := math.prod(sizes.values())) < _MOST_ROWS:
      raise
    raise UsageError(
      f'This run does not fit in memory: an array of {rows:,.0f} rows needs '
      f'{limits.in_words(4 * rows)} or more, and JAX counts rows only up to '
      f'{_MOST_ROWS - 1:,}. Lower {_in_words(sizes)}.'
    ) from None


def _sizes() -> dict[str, float]:
  """The settings that are sizes in training, by the user's names, greatest first."""
  settings = gin_parsing.settings_in(gin.operative_config_str())
  found: dict[str, float] = {}
  for name, value in settings.items():
    if _A_SIZE.fullmatch(name) and not re.search(r'Evaluator\.|\.min_size', name):
      if isinstance(value, str) and value.startswith('%'):
        name, value = value[1:], settings.get(value[1:])
      for size in value if isinstance(value, tuple | list) else [value]:
        if isinstance(size, int | float) and size > found.get(name, 1):
          found[name] = size
  return dict(sorted(found.items(), key=lambda x: -x[1]))


def _settings_behind(shapes: Tree) -> dict[str, float]:
  """The greatest size that divides a side of the largest arrays, and its partner."""
  leaves = jax.tree.leaves(shapes)
  largest = max((x.size for x in leaves), default=0)
  sides = {side for x in leaves if 8 * x.size >= largest for side in x.shape}
  found: dict[str, float] = {}
  for name, size in _sizes().items():
    if not found:  # A table may round its size to whole inserts.
      if any(x % size == 0 or 0.9 < x / size < 1.1 for x in sides):
        found[name] = size
    elif sides & {size, size * max(found.values())}:
      return found | {name: size}
  return found


def _in_words(sizes: dict[str, float]) -> str:
  named = [f'{name} (now {size:,.0f})' for name, size in sizes.items()]
  return ' or '.join(named) or 'NUM_ENVS, or the size of a table, a batch or a network'
