"""How often a run certifies a policy whose costs come from a known distribution."""

from collections.abc import Callable
from typing import Any

import numpy as np
from workloads.report import line

from acmelike.core import EpisodeTotals
from acmelike.core.costs import Limits
from acmelike.evaluation import SafePolicySelector, selection
from acmelike.evaluation.protocols import Size
from acmelike.evaluation.safe_policy import measures
from acmelike.runs.run_state import RunState

Draw = Callable[[np.random.Generator, int], np.ndarray]
# As on a host simulator, after a million steps.
_CANDIDATES, _EPISODES, _TEST_STEPS = 3, 16, 150_000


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


def share_certified(name: str, limit_over_mean: float, length: int, runs: int) -> float:
  """Each run ends with three such policies, and has steps enough to test them all."""
  draw, mean = COSTS[name]
  limits, rng = Limits(limit_over_mean * mean), np.random.default_rng(0)
  size = Size(_TEST_STEPS // length)

  def play(count: int) -> EpisodeTotals:
    cost = draw(rng, count)
    return EpisodeTotals(cost, cost, np.full(count, length))

  def certifies() -> bool:
    state, candidates = RunState(), []
    for seen in (play(_EPISODES) for _ in range(_CANDIDATES)):
      found = {
        'steps': 0,
        'updates': 0,
        'sample_actions': True,
        **measures(seen, limits),
      }
      selection.record_cost(state, found['largest_cost'], limits)
      candidates.append(selection.Candidate({}, found, seen.cost))
    selection.conclude(
      state,
      selection.in_order(candidates, limits, 0),
      limits,
      SafePolicySelector(),
      size_of=lambda _: size,
      play=lambda *_: play(size.episodes),
    )
    return state.safe_policy is not None

  return float(np.mean([certifies() for _ in range(runs)]))


def show(part: str, options: Any) -> None:
  cases = [(0.999, 1000, 400), (0.999, 100, 400), (2, 1000, 50), (2, 100, 50)]
  columns = [f'limit {x:g} means, episodes of {length}' for x, length, _ in cases]
  line('cost', *columns, is_header=True)
  for name in COSTS:
    line(name, *(f'{share_certified(name, *case):.1%}' for case in cases))
