"""Kills a run at random moments, resumes it each time, and compares it to a whole one.

python benchmarks/resume.py [--kills 20] [--seed 0]
"""

import argparse
import json
import os
import pathlib
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence

import numpy as np

TIMINGS = {'seconds', 'steps_per_second', 'updates_per_second'}
_CPO = (
  '--gin_files=gin/cpo.gin',
  '--gin_bindings=NUM_ENVS=10',
  '--gin_bindings=STEPS=3e6',
)


def train_with_kills(
  flags: Sequence[str],
  run_dir: pathlib.Path,
  kills: int,
  rng: random.Random,
  longest_wait: float = 1.0,
) -> list[int]:
  """Returns the number of rows of metrics at each kill."""
  command = [sys.executable, '-m', 'acmelike', 'train', *flags, f'--run_dir={run_dir}']
  # Saving without a pause makes many kills land inside a save.
  command.append('--gin_bindings=Experiment.checkpoint_seconds=0')
  cache = {'JAX_COMPILATION_CACHE_DIR': str(run_dir.parent / 'compiled')}
  rows = []
  for kill in range(kills + 1):
    before = _count_rows(run_dir)
    with tempfile.TemporaryFile('w+') as log:
      process = subprocess.Popen(
        command, stdout=log, stderr=log, env=os.environ | cache
      )
      if kill < kills:
        # Four kills in five come during training, and the fifth during start-up.
        while (
          kill % 5 != 1 and _count_rows(run_dir) <= before and process.poll() is None
        ):
          time.sleep(0.01)
        time.sleep(rng.uniform(0, longest_wait) * (6 if kill % 5 == 1 else 1))
        process.kill()
        rows.append(_count_rows(run_dir))
      if (process.wait() < 0) != (kill < kills) or process.returncode > 0:
        log.seek(0)
        raise RuntimeError(
          f'Launch {kill + 1} ended by itself or failed:\n{log.read()}'
        )
  return rows


def outcome(run_dir: pathlib.Path) -> tuple[dict[str, bytes], list[dict[str, float]]]:
  """The bytes of the policies' parameters, and the rows without their timings."""
  parameters = {}
  for path in run_dir.glob('*policy.npz'):
    with np.load(path) as archive:
      parameters |= {f'{path.name}/{name}': archive[name].tobytes() for name in archive}
  lines = (run_dir / 'metrics.jsonl').read_text().splitlines()
  rows = [{k: v for k, v in json.loads(x).items() if k not in TIMINGS} for x in lines]
  return parameters, rows


def _count_rows(run_dir: pathlib.Path) -> int:
  path = run_dir / 'metrics.jsonl'
  return path.read_bytes().count(b'\n') if path.exists() else 0


def main() -> None:
  parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
  parser.add_argument('--kills', type=int, default=20)
  parser.add_argument('--seed', type=int, default=0, help='of the moments')
  options = parser.parse_args()
  rng = random.Random(options.seed)
  with tempfile.TemporaryDirectory() as folder:
    whole, broken = pathlib.Path(folder, 'whole'), pathlib.Path(folder, 'broken')
    print('Killed at rows', train_with_kills(_CPO, broken, options.kills, rng))
    train_with_kills(_CPO, whole, 0, rng)
    (parameters, rows), expected = outcome(broken), outcome(whole)
  print(f'{len(parameters)} arrays, identical: {parameters == expected[0]}')
  print(f'{len(rows)} rows, identical: {rows == expected[1]}')
  sys.exit((parameters, rows) != expected)


if __name__ == '__main__':
  main()
