"""Trains a grid of numerical settings as one program, with nothing written."""

import itertools
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import jax
import numpy as np

import acmelike
from acmelike.loop.vmapped import TracedLoop, VmappedLoops

_PARTS = 5


def as_bindings(settings: Mapping[str, Any]) -> list[str]:
  return [f'{name}={value!r}' for name, value in settings.items()]


def combinations(grid: Mapping[str, Sequence[Any]]) -> list[dict[str, Any]]:
  return [dict(zip(grid, x, strict=True)) for x in itertools.product(*grid.values())]


def curves(
  recipe: str,
  fixed: Mapping[str, Any],
  settings: Sequence[Mapping[str, Any]],
  seeds: Sequence[int],
) -> Iterator[tuple[np.ndarray, float]]:
  """For each fifth of the run: training returns [settings, seeds], and its seconds."""
  loops, states = [], []
  for setting in settings:
    with acmelike.open_loop(recipe, as_bindings({**fixed, **setting})) as loop:
      loops.append(TracedLoop.of(loop))
      if not states:
        init = jax.jit(loop.init)
        states = [init(jax.random.key(seed)) for seed in seeds] * len(settings)
  program = VmappedLoops(loops, states)
  which = np.repeat(range(len(settings)), len(seeds)).tolist()
  iterations = int(fixed['STEPS']) // loop.steps_per_call
  for count in np.diff(np.linspace(0, iterations, _PARTS + 1, dtype=int)):
    began = time.monotonic()
    reports = [loop.report(x) for x in program.run(states, which, int(count))]
    states = [state for state, _ in reports]
    returns = [row.get('train/return', np.nan) for _, row in reports]
    yield np.reshape(returns, (len(settings), -1)), time.monotonic() - began
