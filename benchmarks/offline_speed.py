"""The comparisons of speed.py that start from a dataset."""

import pathlib
import shutil
import statistics
import tempfile
from collections.abc import Iterator
from functools import partial

import h5py
import numpy as np
import peers
import pyarrow as pa
from pyarrow import csv
from workloads import launch
from workloads.contest import Contest, arithmetic_limit, run_peer, show
from workloads.report import Row, beside_peer, shares_of

_OBSERVATION_SIZE, _ACTION_SIZE, _EPISODE_LENGTH = 17, 6, 1000  # HalfCheetah's.
_STEP_BYTES = 4 * (_OBSERVATION_SIZE + _ACTION_SIZE + 1)
_BLOCK = 100_000  # Files repeat this many random steps.


def iql(contest: Contest) -> Iterator[Row]:
  return _beside_d3rlpy(contest, 'IQL', 'gin/iql.gin')


def td3_bc(contest: Contest) -> Iterator[Row]:
  return _beside_d3rlpy(contest, 'TD3+BC', 'gin/td3_bc.gin')


def _beside_d3rlpy(contest: Contest, agent: str, recipe: str) -> Iterator[Row]:
  updates = contest.size(300, 20)
  with tempfile.TemporaryDirectory() as folder:
    path = str(_write_hdf5(pathlib.Path(folder), contest.size(10, 1)))
    bindings = {'DATASET': path, 'Experiment.value_estimator': None}
    settings = launch.describe(recipe, bindings)
    d3rlpy = partial(run_peer, peers.D3RLPY, 'd3rlpy_offline', settings, path=path)
    best = contest.search(
      lambda **x: d3rlpy(updates // 2, **x).result['rate'],
      threads=launch.THREADS,
      pinned=launch.PINNED,
    )
    limits, ours, theirs = contest.take_turns(
      lambda: arithmetic_limit(settings),
      lambda: launch.train_for_rate(recipe, bindings, 6 * updates, 'updates'),
      lambda: d3rlpy(updates, **best),
    )
  against = f'd3rlpy: {show(best)}'
  yield beside_peer(
    f'{agent}: updates/s', ours, theirs, against, shares_of(limits, ours)
  )


def diffusion(contest: Contest) -> Iterator[Row]:
  """The default recipes' networks, on HalfCheetah's dimensions."""
  found = launch.workload('diffusion', turns=contest.size(3, 1) * contest.rounds).result
  for name, case in found['cases'].items():
    yield Row(
      f'{name}: {statistics.median(case["rates"]):,.0f} a second, in '
      f'{case["bytes"] / 1e6:.1f} MB. GFLOP/s',
      [rate * case['flop'] / 1e9 for rate in case['rates']],
      found['gflops'],
      'a large matrix product',
      paired=True,
    )


def loading(contest: Contest) -> Iterator[Row]:
  """From the file's name to a full table, as a run does it."""
  blocks = contest.size(10, 1)
  for kind, write in (('HDF5', _write_hdf5), ('CSV', _write_csv)):
    with tempfile.TemporaryDirectory() as folder:
      paths = [write(pathlib.Path(folder), n) for n in (0, blocks, 10 * blocks)]
      base, small, large = contest.take_turns(
        *(lambda x=x: launch.workload('load', path=str(x)) for x in paths)
      )
    seconds = [[run.result['seconds'] for run in runs] for runs in (large, small)]
    yield Row(
      f'{kind}: seconds to load {10 * blocks * _BLOCK:,} steps',
      *seconds,
      f'ours on {blocks * _BLOCK:,} steps',
    )
    for runs in (small, large):
      steps = runs[0].result['steps']
      above = [
        (a.peak_bytes - b.peak_bytes) / 1e6 for a, b in zip(runs, base, strict=True)
      ]
      yield Row(
        f'{kind}, {steps:,} steps: peak MB above {base[0].peak_bytes / 1e6:.0f}',
        above,
        [steps * _STEP_BYTES / 1e6],
        'the data as float32',
      )


def _arrays(steps: int) -> dict[str, np.ndarray]:
  rng = np.random.default_rng(0)
  return {
    'observations': rng.standard_normal((steps, _OBSERVATION_SIZE), np.float32),
    'actions': np.tanh(rng.standard_normal((steps, _ACTION_SIZE), np.float32)),
    'rewards': rng.standard_normal(steps, np.float32),
    'terminals': np.zeros(steps, bool),
    'timeouts': np.arange(1, steps + 1) % _EPISODE_LENGTH == 0,
  }


def _block(blocks: int) -> dict[str, np.ndarray]:
  """No blocks means the smallest file that still has an episode to hold out."""
  return _arrays(_BLOCK if blocks else 11 * _EPISODE_LENGTH)


def _write_hdf5(folder: pathlib.Path, blocks: int) -> pathlib.Path:
  with h5py.File(path := folder / f'{blocks}.hdf5', 'w') as file:
    for name, block in _block(blocks).items():
      shape = (max(blocks, 1) * len(block), *block.shape[1:])
      stored = file.create_dataset(name, shape, block.dtype)
      for start in range(0, len(stored), len(block)):
        stored[start : start + len(block)] = block
  return path


def _write_csv(folder: pathlib.Path, blocks: int) -> pathlib.Path:
  columns = {}
  for name, block in _block(blocks).items():
    parts = {f'{name}_{i}': x for i, x in enumerate(block.T)} if block.ndim > 1 else {}
    columns |= parts or {name: block}
  csv.write_csv(pa.table(columns), one := folder / 'block')
  with open(path := folder / f'{blocks}.csv', 'wb') as file:
    for number in range(max(blocks, 1)):
      with open(one, 'rb') as text:
        if number:
          text.readline()  # The header.
        shutil.copyfileobj(text, file)
  return path
