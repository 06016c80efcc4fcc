"""The comparisons of speed.py that time whole commands."""

import concurrent.futures
import functools
import os
import pathlib
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator

from workloads import launch
from workloads.contest import Contest
from workloads.report import Row

_RECIPE = 'gin/ppo.gin'


def sweep(contest: Contest) -> Iterator[Row]:
  """Each side begins with an empty cache of compiled programs, and fills it."""
  seeds = contest.size(16, 2)
  _write_bytecode()

  def together(flag: str) -> float:
    with tempfile.TemporaryDirectory() as folder:
      return _seconds(
        folder, 'sweep', _RECIPE, f'--seeds={seeds}', '--sweep_dir=runs', flag
      )

  def apart() -> float:
    began = time.perf_counter()
    with (
      tempfile.TemporaryDirectory() as folder,
      concurrent.futures.ThreadPoolExecutor(launch.CORES) as pool,
    ):
      train = folder, 'train', f'--gin_files={_RECIPE}'
      list(pool.map(lambda n: _seconds(*train, f'--seed={n}'), range(seeds)))
    return time.perf_counter() - began

  plain, vmapped = (functools.partial(together, x) for x in ('--no-vmap', '--vmap'))
  ours, launches, one_program = contest.take_turns(plain, apart, vmapped)
  title = f'A sweep of {seeds} PPO seeds: seconds'
  yield Row(title, ours, launches, f'separate launches, {launch.CORES} at a time')
  yield Row(title, ours, one_program, 'the same sweep with --vmap')


def start(contest: Contest) -> Iterator[Row]:
  main_job = 'train', '--gin_files=gin/cpo.gin'
  _write_bytecode()

  def times() -> list[float]:
    with tempfile.TemporaryDirectory() as folder:
      return [
        *(_until_first_update(folder, name, *main_job) for name in ('cold', 'warm')),
        _seconds(folder, '--help'),
        _seconds(folder, *main_job, '--gin_bindings=TrustRegion.max_lk=1', status=2),
      ]

  cold, warm, helping, refusing = zip(*contest.take_turns(times)[0], strict=True)
  title = 'gin/cpo.gin, launch to first update: seconds with a warm cache'
  yield Row(title, warm, cold, 'with a cold one')
  yield Row('--help: seconds', helping, [1], 'the target')
  yield Row('A misspelt binding: seconds', refusing, [5], 'the target')


def overhead(contest: Contest) -> Iterator[Row]:
  """One round, since both figures come from the same run."""
  for recipe in ('gin/cpo.gin', _RECIPE):
    bindings = launch.as_gin(contest.size({}, {'NUM_ENVS': 2, 'STEPS': 4000}))
    run = launch.workload('overhead', recipe=recipe, bindings=bindings)
    own, span, curves = ([run.result[x]] for x in ('own', 'span', 'curves'))
    title = f'{recipe}, rows, checks, checkpoints and curves.png: seconds'
    yield Row(title, own, [run.seconds_to_exit], 'launch to exit')
    yield Row(title, own, span, 'first update to exit')
    yield Row(f'{recipe}, curves.png alone: seconds', curves, span, 'the same')


def growth(contest: Contest) -> Iterator[Row]:
  """Ten times the steps; then as many again, in ten times the environments."""
  for recipe, steps in (('gin/cpo.gin', 200_000), (_RECIPE, 102_400)):
    num_envs = contest.size(launch.describe(recipe, {})['num_envs'], 2)
    steps = contest.size(steps, 6_000)
    # Or the batch would follow the budget.
    fixed = {'SequenceAdder.sequence_length': 1000} if 'cpo' in recipe else {}
    base, *larger = contest.take_turns(
      *(
        functools.partial(
          launch.train_for_rate, recipe, fixed | {'NUM_ENVS': n * num_envs}, m * steps
        )
        for n, m in ((1, 1), (1, 10), (10, 10))
      )
    )
    for what, runs in zip(('steps', 'environments'), larger, strict=True):
      compiled = max(len(run.compilations('_run_fused')) for run in runs)
      yield Row(
        f'{recipe}, ten times the {what}: seconds of training',
        [run.result['seconds'] for run in runs],
        [run.result['seconds'] for run in base],
        f'{steps:,} steps in {num_envs} environments. Loops compiled: {compiled}',
        runs=(runs, base),
      )


@functools.cache
def _write_bytecode() -> None:
  with tempfile.TemporaryDirectory() as folder:
    _seconds(folder, 'train', f'--gin_files={_RECIPE}', '--gin_bindings=STEPS=512')


def _launch(folder: str, *arguments: str) -> subprocess.Popen:
  variables = {
    'XDG_CACHE_HOME': f'{folder}/cache',
    'JAX_PLATFORMS': 'cpu',
  } | launch.BYTECODE
  return subprocess.Popen(
    [sys.executable, '-m', 'acmelike', *arguments],
    cwd=folder,
    env=os.environ | variables,
    stdout=subprocess.DEVNULL,
    stderr=subprocess.PIPE,
    text=True,
  )


def _seconds(folder: str, *arguments: str, status: int = 0) -> float:
  began = time.perf_counter()
  process = _launch(folder, *arguments)
  log = process.communicate()[1]
  if process.returncode != status:
    raise launch.Failed(f'Status {process.returncode} from {arguments}\n{log[-2000:]}')
  return time.perf_counter() - began


def _until_first_update(folder: str, name: str, *arguments: str) -> float:
  """With a row of metrics for each iteration, the second follows it."""
  arguments += ('--gin_bindings=Experiment.report_every=1',)
  began, rows = time.perf_counter(), pathlib.Path(folder, name, 'metrics.jsonl')
  with _launch(folder, *arguments, f'--run_dir={name}') as process:
    while not rows.exists() or rows.read_text().count('\n') < 2:
      if process.poll() is not None:
        raise launch.Failed(process.communicate()[1][-2000:])
      time.sleep(0.02)
    seconds = time.perf_counter() - began
    process.terminate()
  return seconds
