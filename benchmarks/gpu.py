"""Tests each family of agents on a GPU, and times it there beside rejax.

    python benchmarks/gpu.py [tests] [speed]

It needs the `test` extra and JAX's plugin for the GPU, and takes under ten minutes.
rejax is installed under benchmarks/.peers/, without its dependencies, so that it runs
on the same JAX.
"""

import argparse
import concurrent.futures
import multiprocessing
import pathlib
import statistics
import subprocess
import sys
import time
from typing import Any, NamedTuple

import fused_speed
import jax
import peers
from workloads import contest, launch, protocol, report
from workloads.describe import describe

import acmelike

_ROOT = pathlib.Path(__file__).resolve().parents[1]
_REJAX = _ROOT / 'benchmarks' / '.peers' / 'rejax-alone'
_TESTS = (
  'experiment/test_accelerators.py',
  'learners/on_policy/test_learning.py',
  'learners/on_policy/test_step_solver.py',
  'loop',
  'replay/test_tables.py',
)
_ROUNDS = 3


class _Row(NamedTuple):
  recipe: str
  bindings: protocol.Json
  iterations: int  # For about a second.


_PLAIN_DQN = fused_speed.PLAIN_DQN | fused_speed.SMALL_TABLE
_ROWS = {
  **{
    f'PPO, CartPole, {n:,} environments': _Row('ppo', fused_speed.ppo_bindings(n), 40)
    for n in (64, 4096)
  },
  'DQN, CartPole': _Row('dqn', _PLAIN_DQN, 500),
  'SAC, Pendulum': _Row('sac', fused_speed.SMALL_TABLE, 100),
}


def _time_row(row: _Row, all_compiled: Any, gpu: Any) -> tuple[list[float], ...]:
  """Ours and rejax's steps a second. Rows compile together, and are timed alone."""
  try:
    sys.path.insert(0, str(_REJAX))
    from workloads import rejax_off_policy, rejax_ppo

    recipe = f'gin/{row.recipe}.gin'
    bindings = launch.as_gin(row.bindings | {'STEPS': 1e9})
    settings = describe(recipe, bindings)
    if row.recipe == 'ppo':
      rivals = [rejax_ppo.prepare(settings, row.iterations)]
    else:  # Our environments, or all the steps of our iteration at once.
      envs = settings['batch'], settings['num_envs']
      rivals = [rejax_off_policy.prepare(settings, row.iterations, n) for n in envs]
    with acmelike.open_loop(recipe, bindings) as loop:
      state = loop.run(loop.init(jax.random.key(0)), 2)
  except BaseException:
    all_compiled.abort()
    raise
  all_compiled.wait()
  ours, theirs = [], []
  with gpu:
    for _ in range(_ROUNDS):
      began = time.perf_counter()
      state = jax.block_until_ready(loop.run(state, row.iterations))
      ours.append(row.iterations * settings['batch'] / (time.perf_counter() - began))
      results = [rival() for rival in rivals]
      for result in results:
        contest.require_same_work(settings, row.iterations, result)
      theirs.append(max(result['rate'] for result in results))
  return ours, theirs


def speed() -> int:
  if not (_REJAX / 'rejax').exists():
    install = [sys.executable, '-m', 'pip', 'install', '--quiet', '--no-deps']
    subprocess.run([*install, f'--target={_REJAX}', *peers.REJAX.pins[:2]], check=True)
  context = multiprocessing.get_context('spawn')
  with (
    context.Manager() as manager,
    concurrent.futures.ProcessPoolExecutor(len(_ROWS), context) as pool,
  ):
    shared = manager.Barrier(len(_ROWS)), manager.Lock()
    rates = {name: pool.submit(_time_row, row, *shared) for name, row in _ROWS.items()}
    concurrent.futures.wait(rates.values())
  report.line('steps a second', 'acmelike', 'rejax', 'ratio', is_header=True)
  for name, found in rates.items():
    if error := found.exception():
      report.line(name, f'failed: {error!r}', '', '')
      continue
    ours, theirs = map(statistics.median, found.result())
    report.line(name, *map(report.cell, found.result()), f'{ours / theirs:#.3g}')
  return any(found.exception() for found in rates.values())


def tests() -> int:
  command = [sys.executable, '-m', 'pytest', '-q', '-m', 'not slow']
  command += ['-n', 'auto', '--maxprocesses', '16', *(f'tests/{x}' for x in _TESTS)]
  return subprocess.run(command, cwd=_ROOT, check=False).returncode


def main() -> int:
  parts = {'tests': tests, 'speed': speed}
  parser = argparse.ArgumentParser(description=__doc__)
  parser.add_argument('parts', nargs='*', metavar='PART', help='default: tests, speed')
  chosen = parser.parse_args().parts or parts
  for name in set(chosen) - set(parts):
    parser.error(f'there is no part {name!r}; choose from tests, speed')
  if jax.default_backend() != 'gpu':
    parser.error('JAX finds no GPU. See "Accelerators" in BUILD.md.')
  print(f'{jax.devices()[0].device_kind}; {report.machine()}; {report.versions()}')
  return max(int(parts[name]()) for name in chosen)


if __name__ == '__main__':
  sys.exit(main())
