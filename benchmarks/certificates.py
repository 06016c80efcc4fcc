"""How often a run certifies a policy whose costs come from a known distribution."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from workloads.report import line

from acmelike.core import EpisodeTotals
from acmelike.evaluation import SafePolicySelector

Draw = Callable[[np.random.Generator, int], np.ndarray]
_EVALUATIONS, _EPISODES, _STEPS = 10, 16, 1_000_000  # As on a host simulator.


def _rare(probability: float, size: float) -> tuple[Draw, float]:
  return lambda rng, n: size * (rng.random(n) < probability), probability * size


def _pareto(index: float) -> tuple[Draw, float]:
  return lambda rng, n: 1 + rng.pareto(index, n), index / (index - 1)


def _lognormal(sigma: float) -> tuple[Draw, float]:
  return lambda rng, n: rng.lognormal(0, sigma, n), np.exp(sigma**2 / 2)


# An episode's cost, and its mean.
COSTS: dict[str, tuple[Draw, float]] = {
  **{
    f'{100 * p:g}% of {size}': _rare(p, float(size))
    for size in (1, 1000)
    for p in (0.005, 0.01, 0.02, 0.05, 0.1)
  },
  **{f'Pareto {index}': _pareto(index) for index in (1.2, 1.5, 2.5)},
  **{f'lognormal {sigma}': _lognormal(sigma) for sigma in (1, 2, 3)},
  'lognormal 1.5 in 5%': (
    lambda rng, n: (rng.random(n) < 0.05) * rng.lognormal(0, 1.5, n),
    0.05 * np.exp(1.125),
  ),
  'normal': (lambda rng, n: rng.normal(5, 1, n), 5.0),
}


class _Episodes:
  """Stands in for the evaluator's episodes."""

  def __init__(self, draw: Draw, length: int):
    self._draw, self._length, self._rng = draw, length, np.random.default_rng(0)

  def play(self, params: Any, key: Any, episodes: int) -> EpisodeTotals:
    cost = self._draw(self._rng, episodes)
    return EpisodeTotals(cost, cost, np.full(episodes, self._length))


def share_certified(name: str, limit_over_mean: float, length: int, runs: int) -> float:
  """Each run tests the policy at every evaluation that finds it within the limit."""
  draw, mean = COSTS[name]
  selector, limit, key = SafePolicySelector(), limit_over_mean * mean, jax.random.key(0)
  player: Any = _Episodes(draw, length)

  def certifies() -> bool:
    number, largest = 0, 0.0
    for steps in np.linspace(0, _STEPS, _EVALUATIONS + 1, dtype=int):
      seen = player.play(None, key, _EPISODES)
      largest = max(largest, seen.cost.max())
      if seen.cost.mean() <= limit:
        number += 1
        so_far = {'number': number, 'largest_cost': largest, 'steps': steps}
        found = selector.test(player, None, key, seen, limit=limit, **so_far)
        largest = max(largest, found['largest_cost'])
        if found['cost_bound'] <= limit:
          return True
    return False

  return float(np.mean([certifies() for _ in range(runs)]))


def show(part: str, options: Any) -> None:
  cases = [(0.999, 1000, 400), (0.999, 100, 400), (2, 1000, 50), (2, 100, 50)]
  columns = [f'limit {x:g} means, episodes of {length}' for x, length, _ in cases]
  line('cost', *columns, is_header=True)
  for name in COSTS:
    line(name, *(f'{share_certified(name, *case):.1%}' for case in cases))
