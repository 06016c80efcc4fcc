"""Trains the runs behind docs/results.md, in the processes of a sweep."""

import importlib.util
import os
import pathlib
import subprocess
import sys
from collections.abc import Mapping
from typing import Any, NamedTuple
from unittest import mock

from acmelike.errors import AcmelikeError
from acmelike.sweeping import plan, sweeps

Summary = dict[str, Any]


class Row(NamedTuple):
  recipe: str
  seeds: int
  bindings: tuple[str, ...] = ()
  robot: str | None = None  # Whose medium dataset it learns from.
  overlay: str | None = None


class Options(NamedTuple):
  """The flags of results.py."""

  folder: pathlib.Path
  seeds: int | None = None
  jobs: int | None = None
  d4rl: pathlib.Path | None = None
  pendulum: pathlib.Path | None = None
  run: pathlib.Path | None = None
  disco: pathlib.Path | None = None

  def seeds_up_to(self, count: int) -> range:
    return range(count)[: self.seeds]

  def run_dir(self, name: str, seed: int) -> pathlib.Path:
    return self.folder / f'{name}-{seed}'


class RunsFailed(AcmelikeError):
  """`others` has the summaries of the rows in which every seed finished."""

  def __init__(self, run_dirs: list[str], others: dict[str, list[Summary]]):
    super().__init__(f'These failed; see the log.txt of each: {", ".join(run_dirs)}')
    self.others = others


def train_rows(rows: Mapping[str, Row], options: Options) -> dict[str, list[Summary]]:
  """Each row's summaries, by seed."""
  runs = {
    (name, seed): row
    for name, row in rows.items()
    for seed in options.seeds_up_to(row.seeds)
  }
  return train(runs, options)


def train(
  rows: Mapping[tuple[str, int], Row], options: Options
) -> dict[str, list[Summary]]:
  """Likewise, given each name and seed's own row."""
  runs = [
    plan.Run(index, _setting(name, row, options), seed, options.run_dir(name, seed))
    for index, ((name, seed), row) in enumerate(rows.items())
  ]
  # XLA's sums round by its number of threads, and the figures are those of one.
  with mock.patch.dict(os.environ, PJRT_NPROC='1'):
    outcomes = sweeps.finish(runs, '--folder', options.jobs)
  summaries: dict[str, list[Summary]] = {}
  failed = {}
  for (name, _), outcome in zip(rows, outcomes, strict=True):
    if outcome['status'] == 'failed':
      failed[outcome['run_dir']] = name
    else:
      summaries.setdefault(name, []).append(outcome['summary'])
  if failed:
    whole = {name: x for name, x in summaries.items() if name not in failed.values()}
    raise RunsFailed(list(failed), whole)
  return summaries


def _setting(name: str, row: Row, options: Options) -> plan.Setting:
  overlays = [f'gin/with/{row.overlay}.gin'] if row.overlay else []
  data = [medium_dataset(row.robot, options)] if row.robot else []
  return plan.Setting(
    name, (f'gin/{row.recipe}.gin', *overlays), (*row.bindings, *data)
  )


def medium_dataset(robot: str, options: Options) -> str:
  """The binding of a million steps of D4RL's medium policy, collected at first use."""
  output = options.folder / f'{robot.lower()}-medium'
  if not output.exists():
    if options.d4rl is None:
      raise SystemExit(f'To collect {output}, give --d4rl.')
    policy = options.d4rl / f'{robot.lower()}_medium-v2.hdf5'
    command = [sys.executable, '-m', 'acmelike', 'collect', str(policy), str(output)]
    simulator = 'envpool' if importlib.util.find_spec('envpool') else 'gymnasium'
    command += ['--steps=1e6', f'--env={simulator}:{robot}-v5']
    if subprocess.run(command, stdout=sys.stderr).returncode:
      raise SystemExit(f'{output} could not be collected.')
  return f'DATASET={str(output)!r}'
