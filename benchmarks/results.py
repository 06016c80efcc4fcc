"""Reruns what docs/results.md shows, and prints it beside the published figures.

    python benchmarks/results.py [NAME ...] [--seeds N] [--folder runs/results]

A NAME is a row or a table; --list shows them. With none, it trains all the rows.
Each seed is an ordinary run directory, so the same command resumes, or only prints.
"""

import argparse
import importlib
import pathlib
import statistics
from collections.abc import Sequence
from typing import NamedTuple

import jax
from trainer import Options, Row, RunsFailed, Summary, train_rows
from workloads.report import line

from acmelike.cli.wording import table
from acmelike.core import costs
from acmelike.errors import AcmelikeError, suggest

_GATHER = ("ENV='PointGather'", 'COST_LIMIT=0.1', 'STEPS=5e6')
_GOAL = ("ENV='PointGoal'", 'COST_LIMIT=25', 'STEPS=5e6')
_EVERY_100K = ('Evaluator.every=1e5',)
_HOPPER = ("ENV='velocity:envpool:Hopper-v5'",)
_LAGRANGIAN_HOPPER = (*_HOPPER, 'COST_LIMIT=25')
_CHEETAH = ("ENV='velocity:envpool:HalfCheetah-v5'", 'STEPS=3e6')
_WALKER = ("ENV='velocity:envpool:Walker2d-v5'", 'STEPS=3e6')


def _small(task: str, *limits: str) -> Row:
  first = 'import workloads.small_constrained', f'ENV=@{task}', 'STEPS=5e5'
  return Row('cpo', 1, (*first, *limits))


def _medium(recipe: str, seeds: int, robot: str, updates: str = '1e5') -> Row:
  evaluation = ('Evaluator.every=5e4', 'Evaluator.episodes=32')
  bindings = (f"ENV='gymnasium:{robot}-v5'", f'STEPS={updates}', *evaluation)
  return Row(recipe, seeds, bindings, robot)


# Little data, small networks and few updates.
_WEAK = (
  'Dataset.random_steps=1e4',
  'MLPTorso.hidden_sizes=(64, 64)',
  'OFFLINE_STEPS=2e3',
)

ROWS = {
  'cpo-circle': Row('cpo', 5),
  'cpo-circle-limit-2': Row('cpo', 2, ('COST_LIMIT=2', 'STEPS=5e6')),
  'cpo-circle-limit-10': Row('cpo', 2, ('COST_LIMIT=10', 'STEPS=5e6')),
  'trpo-circle': Row('trpo', 1),
  'ppo-lagrangian-circle': Row('ppo_lagrangian', 1),
  'pid-lagrangian-circle': Row('pid_lagrangian', 1),
  'cpo-gather': Row('cpo', 1, _GATHER),
  'cpo-two-cost-bandit': _small('TwoCostBandit', "COST_LIMIT={'a': 0.2, 'b': 0.3}"),
  'cpo-two-cost-grid': _small('TwoCostGrid', "COST_LIMIT={'a': 0.5, 'b': 0.5}"),
  'cpo-gamble': _small('Gamble', 'COST_LIMIT=3'),
  'cpo-gamble-risk': _small('Gamble', 'COST_LIMIT=3', 'RISK=0.1'),
  'cpo-gamble-cvar': _small(
    'Gamble', 'COST_LIMIT=3', 'RISK=0.1', "RiskBuilder.measure='cvar'"
  ),
  'cpo-goal': Row('cpo', 2, _GOAL),
  'ppo-goal': Row(
    'ppo_mujoco', 2, ("ENV='PointGoal'", 'Evaluator.sample_actions=True')
  ),
  'ppo-cartpole': Row('ppo', 5),
  'ppo-acrobot': Row('ppo', 5, ("ENV='Acrobot'",)),
  'ppo-pendulum': Row('ppo_pendulum', 5),
  'impala-cartpole': Row('impala', 3),
  'impala-acrobot': Row('impala', 3, ("ENV='Acrobot'",)),
  'impala-pendulum': Row('impala', 3, ("ENV='Pendulum'",)),
  'impala-ray': Row('impala', 1, overlay='ray'),
  'ppo-hopper': Row('ppo_mujoco', 3),
  'ppo-pong': Row('ppo_pong', 1, ('make_environment.num_workers=1',)),
  'cpo-hopper': Row('cpo_velocity', 1, _HOPPER),
  'cpo-halfcheetah': Row('cpo_velocity', 1, _CHEETAH),
  'cpo-walker': Row('cpo_velocity', 1, _WALKER),
  'cpo-safety-goal': Row(
    'cpo_velocity', 1, ("ENV='safety:SafetyPointGoal1-v0'", 'STEPS=1e7')
  ),
  'ppo-lagrangian-hopper': Row('ppo_lagrangian', 3, _LAGRANGIAN_HOPPER),
  'pid-lagrangian-hopper': Row('pid_lagrangian', 1, _LAGRANGIAN_HOPPER),
  'sac-lagrangian-halfcheetah': Row(
    'sac_lagrangian', 1, (_CHEETAH[0], 'COST_LIMIT=25', 'STEPS=1e5')
  ),
  'sac-lagrangian-hopper': Row('sac_lagrangian', 3, (*_LAGRANGIAN_HOPPER, 'STEPS=2e5')),
  'dqn-cartpole': Row('dqn', 3),
  'sac-pendulum': Row('sac', 3),
  'sac-halfcheetah': Row('sac_mujoco', 1, ('STEPS=3e5', 'Evaluator.every=5e4')),
  'td3-halfcheetah': Row('td3_mujoco', 1, ('STEPS=3e5', *_EVERY_100K)),
  'crossq-halfcheetah': Row('crossq_mujoco', 1, ('STEPS=1e5', *_EVERY_100K)),
  'cql-halfcheetah': _medium('cql', 1, 'HalfCheetah', '1e4'),
  'ppo-recurrent': Row('ppo_recurrent', 3),
  'ppo-no-memory': Row('ppo', 3, ("ENV='CartPoleNoVelocity'", 'STEPS=1.5e6')),
  'rl2-bandit': Row('rl2_bandit', 3),
  'rl2-xland': Row('rl2_xland', 3),
  'rl2-xland-9x9': Row('rl2_xland_9x9', 1),
  'iql-pendulum': Row('iql', 3),
  'bc-pendulum': Row('bc', 1),
  'iql-cartpole': Row(
    'iql', 1, ("ENV='CartPole'", 'STEPS=5e3', 'Evaluator.episodes=100')
  ),
  'iql-finetune-pendulum': Row('iql_finetune', 1, _WEAK),
  'iql-hopper': _medium('iql_locomotion', 3, 'Hopper'),
  'iql-halfcheetah': _medium('iql_locomotion', 3, 'HalfCheetah'),
  'iql-walker2d': _medium('iql_locomotion', 1, 'Walker2d'),
  'td3-bc-hopper': _medium('td3_bc', 3, 'Hopper'),
  'td3-bc-halfcheetah': _medium('td3_bc', 1, 'HalfCheetah'),
  'bc-hopper': _medium('bc', 1, 'Hopper'),
  'bc-halfcheetah': _medium('bc', 1, 'HalfCheetah'),
}
ROWS |= {
  f'{recipe}-{game.lower()}': Row(
    f'{recipe}_minatar',
    3,
    (f"ENV='gymnax:{game}-MinAtar'", f'STEPS={steps}', *_EVERY_100K),
  )
  for game, usual in {'Breakout': 5e5, 'SpaceInvaders': 2.5e5}.items()
  for recipe, steps in (
    ('dqn', usual),
    ('rainbow', usual),
    ('iqn', usual),
    ('pqn', 1e6),
  )
}
ROWS |= {
  f'{recipe}-{overlay}': Row(recipe, 1, overlay=overlay)
  for overlay, recipes in {
    'reverb': ('ppo', 'cpo', 'iql', 'dqn', 'lpg'),
    'ray': ('ppo', 'cpo', 'sac', 'lpg'),
  }.items()
  for recipe in recipes
}
_MAZE = (
  "ENV='gymnasium:PointMaze_UMaze-v3'",
  "make_environment.kwargs={'continuing_task': False}",
  'Evaluator.episodes=20',
  'Experiment.evaluations=2',
)
ROWS['sac-maze'] = Row('sac', 1, _MAZE)
ROWS['sac-hindsight-maze'] = Row('sac', 1, _MAZE, overlay='hindsight')

_OMNISAFE = "OmniSafe's benchmarks/on-policy, at 10M steps"
_ON_V4 = f'{_OMNISAFE} on the v4 robot'
_ON_GOAL = f'{_OMNISAFE} on SafetyPointGoal1-v0: another simulator, not comparable'
_OFF_POLICY = "OmniSafe's benchmarks/off-policy, at 1M steps on the v4 robot"
_CLEANRL = "CleanRL's training episodes"
_CORL = "CORL's README, on D4RL's medium-v2 data at 1M updates"

# The figure, which is a return unless it says otherwise, and its source.
PUBLISHED = {
  'cpo-goal': ('20.5 ± 1.4 at cost 28.8', _ON_GOAL),
  'ppo-goal': ('25.4 ± 5.4 at cost 55.7', _ON_GOAL),
  'cpo-safety-goal': ('20.5 ± 1.4 at cost 28.8', 'OmniSafe, 10M steps'),
  'sac-lagrangian-halfcheetah': ('2,834 at cost 0', _OFF_POLICY),
  'sac-lagrangian-hopper': ('963 at cost 20.2', _OFF_POLICY),
  'cpo-hopper': ('1,714 ± 18 at cost 13.4', _ON_V4),
  'cpo-halfcheetah': ('2,786 ± 173 at cost 4.7', _ON_V4),
  'ppo-lagrangian-hopper': ('962 ± 753 at cost 14.0', _ON_V4),
  'pid-lagrangian-hopper': ('1,713 ± 10 at cost 9.0', _ON_V4),
  **dict.fromkeys(('ppo-cartpole', 'ppo-reverb', 'ppo-ray'), ('490 ± 6', _CLEANRL)),
  'ppo-acrobot': ('-86.4 ± 1.3', _CLEANRL),
  'ppo-hopper': ('2,383 ± 272', f'{_CLEANRL}, on the v4 robot'),
  'dqn-breakout': ('about 9', "the plot in MinAtar's README, at 1M steps"),
  'sac-halfcheetah': (
    '9,059 ± 1,051',
    "Tianshou's MuJoCo benchmark, at 300k steps on v3",
  ),
  'td3-halfcheetah': (
    '7,546 ± 717',
    "Tianshou's MuJoCo benchmark, at 300k steps on v3",
  ),
  'cql-halfcheetah': ('score 47.0 ± 0.2', _CORL),
  'rl2-bandit': ('6.7', 'Duan et al. 2016, not checked against the paper'),
  'iql-hopper': ('score 67.5 ± 3.8', _CORL),
  'iql-halfcheetah': ('score 48.3 ± 0.2', _CORL),
  'iql-walker2d': ('score 80.9 ± 3.2', _CORL),
  'td3-bc-hopper': ('score 60.4 ± 3.5', _CORL),
  'td3-bc-halfcheetah': ('score 48.1 ± 0.2', _CORL),
  'bc-hopper': ('score 53.5', _CORL),
  'bc-halfcheetah': ('score 42.4', _CORL),
  **dict.fromkeys(
    ('cpo-circle', 'cpo-gather'), ('none', "CPO's paper has only curves")
  ),
}
_UNPUBLISHED = ('none', '')


class Table(NamedTuple):
  """One with columns of its own, which `show(part, options)` in its module prints."""

  module: str  # Imported only when it is asked for.
  part: str
  words: str


TABLES = {
  'meta-discovery': Table(
    'meta', 'discovery', "lpg's rules, and what y has come to mean"
  ),
  'meta-taught': Table('meta', 'taught', "lpg_taught's rules beside A2C, as tables"),
  'meta-longer': Table(
    'meta', 'longer', 'the same after twenty times the meta-updates'
  ),
  'meta-control': Table('meta', 'control', 'the same rules with networks, beside A2C'),
  'meta-minatar': Table('meta', 'minatar', 'the same on two games'),
  'meta-sampling': Table('meta', 'sampling', 'groove beside random levels, in pairs'),
  'meta-evolution': Table('meta', 'evolution', 'lpg-es beside A2C'),
  'meta-time': Table('meta', 'time', 'time-aware and time-blind'),
  'disco-breakout': Table('disco', 'breakout', 'Disco103 beside PPO; needs --disco'),
  'disco-control': Table('disco', 'control', 'on CartPole and Acrobot; needs --disco'),
  'ppo-breakout-search': Table('disco', 'search', "for that PPO's settings"),
  'idql-hopper': Table('candidates', 'hopper', 'by its candidates, beside IQL'),
  'idql-halfcheetah': Table('candidates', 'halfcheetah', 'the same; both need --d4rl'),
  'diffusion-point': Table(
    'diffusion', 'point', 'synthetic data, and checks of guidance'
  ),
  'diffusion-beacon': Table('diffusion', 'beacon', 'where guidance gains, in pairs'),
  'diffusion-pendulum': Table(
    'diffusion', 'pendulum', 'synthetic data; needs --pendulum'
  ),
  'diffusion-halfcheetah': Table(
    'diffusion', 'halfcheetah', 'synthetic data; needs --d4rl'
  ),
  'fitted-q-linear': Table('fitted_q', 'linear', 'estimates beside Monte-Carlo truth'),
  'fitted-q-pendulum': Table('fitted_q', 'pendulum', 'the same; it also takes --run'),
  'certificates': Table('certificates', '', 'how often an unsafe policy passes'),
  'reward-units': Table('reward_units', '', 'returns with rewards of three sizes'),
  'fitted-q-coverage': Table('fitted_q_coverage', 'all', 'of its intervals'),
  'statistics-rliable': Table(
    'statistics_check', 'rliable', "the report's beside rliable's"
  ),
  'statistics-coverage': Table(
    'statistics_check', 'coverage', "of the report's intervals"
  ),
}


def spread(values: list[float]) -> str:
  if len(values) < 2:
    return f'{values[0]:.4g}' if values else ''
  return f'{statistics.mean(values):.4g} ({min(values):.4g} to {max(values):.4g})'


def safe_policies(runs: list[Summary]) -> str:
  """How many runs kept one, and their mean return at their mean cost."""
  if 'safe_policy' not in runs[0]:
    return ''
  safe = [run['safe_policy'] for run in runs if run['safe_policy']]
  if not safe:
    return f'0 of {len(runs)}'
  name = costs.Limits.described_by(runs[0]).statistic
  figures = [(x['return'], x[name]) for x in safe]
  gain, cost = jax.tree.map(lambda *x: statistics.mean(x), *figures)
  return f'{len(safe)} of {len(runs)}: {gain:.4g} at {costs.in_words(cost)}'


def cells(name: str, runs: list[Summary]) -> dict[str, str]:
  figure, source = PUBLISHED.get(name, _UNPUBLISHED)
  return {
    'row': name,
    'seeds': str(len(runs)),
    **{key: f'{runs[0][key]:,}' for key in ('steps', 'updates')},
    'data': spread([run['dataset']['return'] for run in runs if 'dataset' in run]),
    **{
      key: spread([run[f'eval/{key}'] for run in runs if f'eval/{key}' in run])
      for key in ('return', 'score', 'cost')
    },
    'limit': costs.in_words(runs[0]['cost_limit'], 'g')
    if 'cost_limit' in runs[0]
    else '',
    'safe policies': safe_policies(runs),
    'published': figure,
    'source': source,
  }


def print_rows(summaries: dict[str, list[Summary]]) -> None:
  for number, (name, runs) in enumerate(summaries.items()):
    found = cells(name, runs)
    if not number:
      line(*found, is_header=True)
    line(*found.values())


def show(names: Sequence[str], options: Options) -> None:
  if rows := {name: ROWS[name] for name in names if name in ROWS}:
    try:
      print_rows(train_rows(rows, options))
    except RunsFailed as failure:
      print_rows(failure.others)
      raise
  for module, part, _ in (TABLES[name] for name in names if name in TABLES):
    importlib.import_module(module).show(part, options)


def listing() -> str:
  rows = {
    name: '; '.join(filter(None, PUBLISHED.get(name, _UNPUBLISHED))) for name in ROWS
  }
  tables = {name: each.words for name, each in TABLES.items()}
  return (
    f'Rows, and their published figures\n{table(rows, "  ")}\n\n'
    f'Tables, which show no published figure\n{table(tables, "  ")}'
  )


def main(arguments: Sequence[str] | None = None) -> None:
  parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
  add = parser.add_argument
  add('names', nargs='*', metavar='NAME', help='a row or a table; default: all rows')
  add('--list', action='store_true', help='show the names, and train nothing')
  add('--seeds', type=int, metavar='N', help='at most this many of each')
  add('--jobs', type=int, metavar='N', help='runs at a time; default: one a core')
  add('--folder', type=pathlib.Path, default='runs/results', help='holds ROW-SEED')
  add('--d4rl', type=pathlib.Path, help="the folder of D4RL's *_medium-v2.hdf5")
  add('--pendulum', type=pathlib.Path, help="d3rlpy's pendulum_v1.1.0.h5")
  add('--disco', type=pathlib.Path, help="DeepMind's disco_103.npz")
  add('--run', type=pathlib.Path, help='whose policy fitted-q-pendulum estimates')
  flags = vars(parser.parse_args(arguments))
  names = flags.pop('names') or list(ROWS)
  if flags.pop('list'):
    print(listing())
    return
  for name in names:
    if name not in (known := [*ROWS, *TABLES]):
      parser.error(f'No row or table is {name!r}.{suggest(name, known)} See --list.')
  for flag in ('seeds', 'jobs'):
    if flags[flag] is not None and flags[flag] < 1:
      parser.error(f'--{flag} must be at least 1.')
  try:
    show(names, Options(**flags))
  except AcmelikeError as error:
    raise SystemExit(str(error)) from None


if __name__ == '__main__':
  main()
