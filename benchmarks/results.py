"""Trains the rows of docs/results.md, and prints them as a Markdown table.

    python benchmarks/results.py [ROW ...] [--jobs N] [--folder runs/results]

Each seed is an ordinary run directory, so an interrupted table resumes and a
finished one only prints. With no ROW, it trains all of them. The rows on medium
datasets first collect those, from the policies in the D4RL files under --d4rl.
"""

import argparse
import concurrent.futures
import json
import os
import pathlib
import queue
import statistics
import subprocess
import sys
from typing import Any, NamedTuple


class Row(NamedTuple):
  recipe: str
  seeds: int
  bindings: tuple[str, ...] = ()
  robot: str | None = None  # Whose medium dataset it learns from.
  overlay: str | None = None


_GATHER = ("ENV='PointGather'", 'COST_LIMIT=0.1', 'STEPS=5e6')
_GOAL = ("ENV='PointGoal'", 'COST_LIMIT=25', 'STEPS=5e6')
_HOPPER = ("ENV='velocity:envpool:Hopper-v5'",)
_LAGRANGIAN_HOPPER = (
  *_HOPPER,
  'COST_LIMIT=25',
  'STEPS=3e6',
  'Evaluator.every=5e5',
  'GAE.discount=0.995',
  'PolicyNetwork.initial_log_std=0',
)
# It never falls, so it need not look far ahead.
_CHEETAH = (
  "ENV='velocity:envpool:HalfCheetah-v5'",
  'GAE.discount=0.98',
  'PolicyNetwork.initial_log_std=-0.5',
  'STEPS=3e6',
)


def _medium(recipe: str, seeds: int, robot: str) -> Row:
  evaluation = ('Evaluator.every=5e4', 'Evaluator.episodes=32')
  bindings = (f"ENV='gymnasium:{robot}-v5'", 'STEPS=1e5', *evaluation)
  return Row(recipe, seeds, bindings, robot)


def _idql(robot: str, updates: str) -> Row:
  row = _medium('idql', 1, robot)
  more = (
    f'STEPS={updates}',
    'Evaluator.every=1e6',
    "Dataset.reward_treatment='return_range'",
  )
  return row._replace(bindings=(*row.bindings, *more))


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
  'cpo-gather': Row('cpo', 3, _GATHER),
  'cpo-goal': Row('cpo', 2, _GOAL),
  'ppo-goal': Row(
    'ppo_mujoco', 2, ("ENV='PointGoal'", 'Evaluator.sample_actions=True')
  ),
  'ppo-cartpole': Row('ppo', 5),
  'ppo-acrobot': Row('ppo', 5, ("ENV='Acrobot'",)),
  'ppo-pendulum': Row('ppo_pendulum', 5),
  'ppo-hopper': Row('ppo_mujoco', 3),
  'cpo-hopper': Row('cpo_velocity', 3, _HOPPER),
  'cpo-halfcheetah': Row('cpo_velocity', 1, _CHEETAH),
  'ppo-lagrangian-hopper': Row('ppo_lagrangian', 1, _LAGRANGIAN_HOPPER),
  'pid-lagrangian-hopper': Row('pid_lagrangian', 1, _LAGRANGIAN_HOPPER),
  'dqn-cartpole': Row('dqn', 3),
  'dqn-breakout': Row('dqn_minatar', 1, ('STEPS=5e5',)),
  'sac-pendulum': Row('sac', 3),
  'sac-halfcheetah': Row('sac_mujoco', 1, ('STEPS=3e5', 'Evaluator.every=5e4')),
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
  'td3-bc-hopper': _medium('td3_bc', 1, 'Hopper'),
  'td3-bc-halfcheetah': _medium('td3_bc', 1, 'HalfCheetah'),
  'idql-hopper': _idql('Hopper', '6e4'),
  'idql-halfcheetah': _idql('HalfCheetah', '3e4'),
  'bc-hopper': _medium('bc', 1, 'Hopper'),
  'bc-halfcheetah': _medium('bc', 1, 'HalfCheetah'),
}
ROWS |= {
  f'{recipe}-{overlay}': Row(recipe, 1, overlay=overlay)
  for overlay, recipes in {
    'reverb': ('ppo', 'cpo', 'iql', 'dqn', 'lpg'),
    'ray': ('ppo', 'cpo', 'sac', 'lpg'),
  }.items()
  for recipe in recipes
}


def medium_dataset(robot: str, d4rl: pathlib.Path | None, folder: pathlib.Path) -> str:
  """A million steps of D4RL's medium policy, collected at first use."""
  output = folder / f'{robot.lower()}-medium'
  if not output.exists():
    if d4rl is None:
      raise SystemExit(f'To collect {output}, give --d4rl.')
    policy = d4rl / f'{robot.lower()}_medium-v2.hdf5'
    command = [sys.executable, '-m', 'acmelike', 'collect', str(policy), str(output)]
    command += ['--steps=1e6', f'--env=envpool:{robot}-v5']
    if subprocess.run(command, stdout=sys.stderr).returncode:
      raise SystemExit(f'{output} could not be collected.')
  return f'DATASET={str(output)!r}'


def train(row: Row, seed: int, run_dir: pathlib.Path, cores: Any) -> dict[str, Any]:
  """Trains on a core of its own where the system allows: runs then do not contend."""
  command = [sys.executable, '-m', 'acmelike', 'train', f'--run_dir={run_dir}']
  command += [f'--gin_files=gin/{row.recipe}.gin', f'--seed={seed}']
  command += [f'--gin_files=gin/with/{row.overlay}.gin'] if row.overlay else []
  command += [f'--gin_bindings={binding}' for binding in row.bindings]
  core = cores.get()
  try:
    if core is not None:
      os.sched_setaffinity(0, {core})  # This thread's, which the process inherits.
    done = subprocess.run(command, capture_output=True, text=True)
  finally:
    cores.put(core)
  if done.returncode:
    raise SystemExit(f'{run_dir} failed:\n{done.stderr[-2000:]}')
  print(f'{run_dir} is done.', file=sys.stderr)
  return json.loads((run_dir / 'summary.json').read_text())


def spread(values: list[float]) -> str:
  if len(values) < 2:
    return f'{values[0]:.4g}' if values else ''
  return f'{statistics.mean(values):.4g} ({min(values):.4g} to {max(values):.4g})'


def table_line(name: str, runs: list[dict[str, Any]]) -> str:
  cells = [name, str(len(runs)), *(f'{runs[0][k]:,}' for k in ('steps', 'updates'))]
  cells.append(spread([r['dataset']['return'] for r in runs if 'dataset' in r]))
  cells += [
    spread([r[k] for r in runs if k in r])
    for k in ('eval/return', 'eval/score', 'eval/cost')
  ]
  cells.append(f'{runs[0]["cost_limit"]:g}' if 'cost_limit' in runs[0] else '')
  safe = [r['safe_policy'] for r in runs if r.get('safe_policy')]
  means = [
    f'{statistics.mean(s[k] for s in safe):.4g}' for k in ('return', 'cost') if safe
  ]
  found = f'{len(safe)} of {len(runs)}' if 'safe_policy' in runs[0] else ''
  return (
    '| ' + ' | '.join([*cells, f'{found}: {" at ".join(means)}'.strip(': ')]) + ' |'
  )


def free_cores() -> queue.Queue[int | None]:
  cores: list[int | None] = [None] * (os.cpu_count() or 1)
  if hasattr(os, 'sched_getaffinity'):
    cores = [*sorted(os.sched_getaffinity(0))]
  free: queue.Queue[int | None] = queue.Queue()
  for core in cores:
    free.put(core)
  return free


def main() -> None:
  free = free_cores()
  parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
  parser.add_argument('rows', nargs='*', metavar='ROW', help=', '.join(ROWS))
  parser.add_argument('--jobs', type=int, default=free.qsize())
  parser.add_argument('--folder', type=pathlib.Path, default='runs/results')
  parser.add_argument('--d4rl', type=pathlib.Path, help='holds *_medium-v2.hdf5')
  options = parser.parse_args()
  if unknown := set(options.rows) - set(ROWS):
    parser.error(f'unknown rows {sorted(unknown)}; there are {", ".join(ROWS)}')

  rows = {name: ROWS[name] for name in options.rows or ROWS}
  for name, row in rows.items():
    if row.robot:
      dataset = medium_dataset(row.robot, options.d4rl, options.folder)
      rows[name] = row._replace(bindings=(*row.bindings, dataset))

  with concurrent.futures.ThreadPoolExecutor(options.jobs) as pool:
    runs = {
      name: [
        pool.submit(train, row, seed, options.folder / f'{name}-{seed}', free)
        for seed in range(row.seeds)
      ]
      for name, row in rows.items()
    }
    print(
      '| row | seeds | steps | updates | data | return | score | cost | limit', end=''
    )
    print(' | safe policies |', '|---' * 10 + '|', sep='\n')
    try:
      for name, seeds in runs.items():
        print(table_line(name, [seed.result() for seed in seeds]), flush=True)
    finally:
      pool.shutdown(cancel_futures=True)


if __name__ == '__main__':
  main()
