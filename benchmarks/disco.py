"""Disco103 beside PPO at equal steps, and the search that chose the settings of each.

    python benchmarks/disco.py --weights disco_103.npz [NAME ...] [--folder DIR]

A NAME is a row or a search; with none, it trains all the rows. Each seed of a row is an
ordinary run directory, so the same command resumes, or only prints.
"""

import argparse
import pathlib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from trainer import Options, Row, train_rows
from workloads import grid_search
from workloads.report import interval, line

from acmelike.errors import AcmelikeError

_SEARCH_SEED = 100  # The rows have others.
_STEPS = 1e6
_GRIDS = {
  'disco': {
    'policy/Optimizer.learning_rate': (3e-4, 1e-3),
    'heads/Optimizer.learning_rate': (2e-3, 8e-3),
    'DiscoLearner.reward_size': (1.0, 3.0),
  },
  'ppo': {
    'Optimizer.learning_rate': (5e-4, 1.5e-3, 5e-3),
    'PPOLearner.entropy_cost': (0.003, 0.03),
    'GAE.lambda_': (0.8, 0.95),
  },
}


class Search(NamedTuple):
  """The agent's grid, on Breakout, with these sizes."""

  agent: str
  sizes: Mapping[str, Any]


def _disco(layer_norm: bool, updates: int, batch: int, kept: int, width: int) -> Search:
  sizes = {
    'ConvTorso.layer_norm': layer_norm,
    'Phase.updates_per_iteration': updates,
    'UniformTable.batch_size': batch,
    'UniformTable.max_size': kept,
    'DiscoHeads.model_size': width,
    'DiscoHeads.hidden_size': width,
  }
  return Search('disco', sizes)


def _ppo(layer_norm: bool, length: int, epochs: int, minibatches: int) -> Search:
  sizes = {
    'ConvTorso.layer_norm': layer_norm,
    'SequenceAdder.sequence_length': length,
    'PPOLearner.num_epochs': epochs,
    'PPOLearner.num_minibatches': minibatches,
  }
  return Search('ppo', sizes)


SEARCHES = {
  'search-disco-1': _disco(True, updates=8, batch=32, kept=4096, width=128),
  'search-disco-2': _disco(True, updates=8, batch=16, kept=1024, width=64),
  'search-disco-3': _disco(False, updates=4, batch=32, kept=1024, width=128),
  'search-ppo-1': _ppo(True, length=32, epochs=4, minibatches=4),
  'search-ppo-2': _ppo(True, length=32, epochs=10, minibatches=2),
  'search-ppo-3': _ppo(False, length=32, epochs=4, minibatches=4),
  'search-ppo-4': _ppo(True, length=128, epochs=4, minibatches=8),
}
ROWS = {
  f'{agent}-{game.lower()}': Row(
    f'{agent}_minatar', 3, (f"ENV='gymnax:{game}-MinAtar'", 'Evaluator.every=5e5')
  )
  for game in ('Breakout', 'SpaceInvaders')
  for agent in _GRIDS
}
ROWS |= {
  f'disco-{task.lower()}': Row('disco', 3, (f'ENV={task!r}',))
  for task in ('CartPole', 'Acrobot')
}


def search(name: str, weights: Mapping[str, str]) -> None:
  agent, sizes = SEARCHES[name]
  fixed = {'STEPS': _STEPS, **sizes, **(weights if agent == 'disco' else {})}
  settings = grid_search.combinations(_GRIDS[agent])
  parts = grid_search.curves(
    f'gin/{agent}_minatar.gin', fixed, settings, [_SEARCH_SEED]
  )
  labels = (', '.join(map(str, x.values())) for x in settings)
  line(f'{name}: {", ".join(_GRIDS[agent])}', *labels, 'seconds', is_header=True)
  for fifth, (returns, seconds) in enumerate(parts, 1):
    cells = (f'{x:.3g}' for x in returns.mean(axis=1))
    line(f'training return, fifth {fifth}', *cells, f'{seconds:.0f}')


def show_rows(
  names: Sequence[str], weights: Mapping[str, str], options: Options
) -> None:
  def with_weights(row: Row) -> Row:
    more = grid_search.as_bindings(weights) if 'disco' in row.recipe else ()
    return row._replace(bindings=(*row.bindings, *more))

  summaries = train_rows({name: with_weights(ROWS[name]) for name in names}, options)
  line('row', 'steps', 'return', 'by seed', 'in training, at the end', is_header=True)
  for name, runs in summaries.items():
    greedy, training = ([x[f'{y}/return'] for x in runs] for y in ('eval', 'train'))
    each = ', '.join(f'{x:.4g}' for x in greedy)
    line(name, f'{runs[0]["steps"]:,}', interval(greedy), each, interval(training))


def main() -> None:
  parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
  add, known = parser.add_argument, [*ROWS, *SEARCHES]
  add('names', nargs='*', metavar='NAME', help=f'any of {", ".join(known)}')
  add('--weights', required=True, help='the path of disco_103.npz')
  add('--folder', type=pathlib.Path, default='runs/results', help='holds ROW-SEED')
  add('--jobs', type=int, metavar='N', help='runs at a time; default: one a core')
  flags = parser.parse_args()
  names, weights = flags.names or list(ROWS), {'WEIGHTS': flags.weights}
  if unknown := set(names) - set(known):
    parser.error(f'No row or search is {min(unknown)!r}. See --help.')
  try:
    for name in filter(SEARCHES.__contains__, names):
      search(name, weights)
    if rows := [name for name in names if name in ROWS]:
      show_rows(rows, weights, Options(flags.folder, jobs=flags.jobs))
  except AcmelikeError as error:
    raise SystemExit(str(error)) from None


if __name__ == '__main__':
  main()
