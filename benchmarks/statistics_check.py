"""The tables of results.py on a report's statistics: rliable's, and their coverage."""

import json
import subprocess
import sys

import numpy as np
import peers
from trainer import Options
from workloads.report import line

from acmelike.reporting import statistics

RLIABLE = peers.Peer(
  'rliable',
  ('rliable==1.2.0', 'arch==7.2.0', 'pandas==2.2.3', 'numpy==2.2.6', 'scipy==1.15.3'),
)
# Two bootstraps draw different resamples, so their bounds agree only this closely,
# as a share of the interval's width.
_TOLERANCE = 0.05

_THEIR_SIDE = """
import json, sys
import numpy as np
from rliable import library, metrics

np.random.seed(0)
x, y = map(np.array, json.load(sys.stdin))
results = []
for scores, statistic, reps in (
  (x, metrics.aggregate_iqm, 20_000),
  (x, metrics.aggregate_mean, 20_000),
  ((x, y), metrics.probability_of_improvement, 3_000),
):
  as_array = lambda *s: np.array([statistic(*s)])
  value, bounds = library.get_interval_estimates({'': scores}, as_array, reps=reps)
  results.append([*value[''], *bounds[''].ravel()])
print(json.dumps(results))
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
    'mean': statistics.estimate(statistics.mean, list(x.T)),
    'P(X > Y)': statistics.probability_of_improvement(list(x.T), list(y.T)),
  }


def coverage(seeds: int, trials: int = 1000) -> float:
  """How often one task's interval holds the true IQM, for normal scores."""
  samples = np.random.default_rng(seeds).normal(size=(trials, seeds))
  found = (statistics.estimate(statistics.interquartile_mean, [s]) for s in samples)
  return float(np.mean([each['low'] <= 0 <= each['high'] for each in found]))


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
      own = [estimate['value'], estimate['low'], estimate['high']]
      gaps = np.abs(np.subtract(own, their))
      share = gaps[1:].max() / (their[2] - their[1])
      agrees = gaps[0] < 1e-12 and share <= _TOLERANCE
      disagreements += not agrees
      sides = ''.join(
        f'{f"{v:.4f} [{a:.4f}, {b:.4f}]":<28}' for v, a, b in (own, their)
      )
      print(f'  {name:<32}{sides}{share:.1%} {"agree" if agrees else "DISAGREE"}')
  if disagreements:
    sys.exit(f'{disagreements} estimates disagree.')


def show(part: str, options: Options) -> None:
  if part == 'rliable':
    compare_with_rliable()
  else:
    counts = (3, 5, 10, 20)
    line('seeds', *counts, is_header=True)
    line('coverage', *(f'{coverage(seeds):.0%}' for seeds in counts))
