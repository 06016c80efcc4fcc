"""The tables of results.py on a report's statistics: rliable's, and their coverage."""

import json
import subprocess
import sys
from collections.abc import Callable, Iterable

import numpy as np
import peers
from scipy import stats
from trainer import Options
from workloads.report import line

from acmelike.evaluation import bootstrap
from acmelike.reporting import statistics

RLIABLE = peers.Peer(
  'rliable',
  ('rliable==1.2.0', 'arch==7.2.0', 'pandas==2.2.3', 'numpy==2.2.6', 'scipy==1.15.3'),
)
_TRIALS = 1000
_POPULATION = 200_000

_THEIR_SIDE = """
import json, sys
import numpy as np
from rliable import metrics

x, y = map(np.array, json.load(sys.stdin))
found = metrics.aggregate_iqm(x), metrics.aggregate_mean(x)
print(json.dumps([*found, metrics.probability_of_improvement(x, y)]))
"""


def cases() -> dict[str, tuple[np.ndarray, np.ndarray]]:
  """Two methods' scores, each [seeds, tasks]."""
  random = np.random.default_rng(1)
  return {
    '10 seeds, 1 task': (random.normal(1, 1, (10, 1)), random.normal(0, 1, (10, 1))),
    '5 seeds, 3 skewed tasks': (
      random.lognormal([0, 1, 2], 1, (5, 3)),
      random.lognormal([0, 1, 1], 1, (5, 3)),
    ),
    '9 and 7 seeds, 2 tasks, ties': (
      random.integers(0, 12, (9, 2)).astype(float),
      random.integers(0, 9, (7, 2)).astype(float),
    ),
  }


def ours(x: np.ndarray, y: np.ndarray) -> dict[str, statistics.Estimate]:
  return {
    'IQM': statistics.estimate(statistics.interquartile_mean, list(x.T)),
    'mean': statistics.estimate(bootstrap.mean, list(x.T)),
    'P(X > Y)': statistics.probability_of_improvement(list(x.T), list(y.T)),
  }


_Draw = Callable[[np.random.Generator, int], np.ndarray]


def _peaks(chance: float, apart: float) -> _Draw:
  return lambda r, n: r.normal(size=n) + apart * (r.random(n) < chance)


SHAPES: dict[str, _Draw] = {
  'normal': lambda r, n: r.normal(size=n),
  'exponential': lambda r, n: r.exponential(size=n),
  'lognormal': lambda r, n: r.lognormal(size=n),
  'peaks 50:50': _peaks(0.5, 10),
  'peaks 70:30': _peaks(0.7, 10),
  'far peaks 70:30': _peaks(0.7, 30),
  'pass or fail 70:30': lambda r, n: 1.0 * (r.random(n) < 0.7),
}
_STATISTICS = {'IQM': statistics.interquartile_mean, 'mean': bootstrap.mean}


def trials(
  name: str, draw: _Draw, seeds: int, tasks: int, count: int
) -> tuple[float, list[statistics.Estimate]]:
  """The truth, and its estimates. Tasks lie half a standard deviation apart."""
  random = np.random.default_rng([seeds, tasks])
  population = draw(random, _POPULATION)
  gap = population.std() / 2

  def scores(seeds: int) -> list[np.ndarray]:
    return [draw(random, seeds) + gap * task for task in range(tasks)]

  if statistic := _STATISTICS.get(name):
    truth = statistic(np.concatenate(scores(_POPULATION // tasks)))
    return truth, [statistics.estimate(statistic, scores(seeds)) for _ in range(count)]
  # The rival is steady, which makes each of our seeds simply a win or a loss.
  level = np.quantile(population, 0.4) - gap / 10

  def rival(seeds: int) -> list[np.ndarray]:
    return [random.normal(level + gap * i, gap / 10, seeds) for i in range(tasks)]

  chance = statistics.probability_of_improvement
  truth = np.mean(population > rival(_POPULATION)[0])
  return truth, [chance(scores(seeds), rival(seeds)) for _ in range(count)]


def coverage(truth: float, found: Iterable[statistics.Estimate]) -> str:
  """Of the intervals that are given: the share that hold it, and the mean width."""
  bounds = np.array([(x['low'], x['high']) for x in found if x['low'] is not None])
  if not len(bounds):
    return 'none'
  lows, highs = bounds.T
  return (
    f'{np.mean((lows <= truth) & (truth <= highs)):.0%} ({np.mean(highs - lows):.2g})'
  )


def show_coverage() -> None:
  line('', 'seeds', 'tasks', *SHAPES, "Student's width", is_header=True)
  for name, sizes in {
    'IQM': ((3, 1), (5, 1), (8, 1), (10, 1), (20, 1), (5, 4)),
    'mean': ((5, 1), (10, 1), (20, 1)),
    'probability': ((2, 1), (3, 1), (5, 1), (10, 1), (3, 4), (10, 4)),
  }.items():
    for seeds, tasks in sizes:
      found = [
        coverage(*trials(name, x, seeds, tasks, _TRIALS)) for x in SHAPES.values()
      ]
      count = seeds * tasks
      width = 2 * stats.t.ppf(0.975, count - 1) / count**0.5
      line(name, seeds, tasks, *found, f'{width:.2g}' * (name in _STATISTICS))


def compare_with_rliable() -> None:
  try:
    python = RLIABLE.install()
  except peers.Unavailable as error:
    sys.exit(str(error))
  disagreements = 0
  for case, (x, y) in cases().items():
    scores = json.dumps([x.tolist(), y.tolist()])
    command = [python, '-I', '-c', _THEIR_SIDE]
    theirs = json.loads(subprocess.check_output(command, input=scores, text=True))
    print(f'{case:<34}{"acmelike":<28}{RLIABLE.pins[0]}')
    for (name, estimate), their in zip(ours(x, y).items(), theirs, strict=True):
      agrees = abs(estimate['value'] - their) < 1e-12
      disagreements += not agrees
      sides = f'{estimate["value"]:<28.6f}{their:<28.6f}'
      print(f'  {name:<32}{sides}{"agree" if agrees else "DISAGREE"}')
  if disagreements:
    sys.exit(f'{disagreements} estimates disagree.')


def show(part: str, options: Options) -> None:
  if part == 'rliable':
    compare_with_rliable()
  else:
    show_coverage()
