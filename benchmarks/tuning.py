"""Tunes two recipes from poor settings, and kills one of the studies halfway.

python benchmarks/tuning.py [ppo-pendulum dqn-cartpole] [--trials 30] [--folder DIR]

Each study searches its recipe's default space. The poor, the tuned and the shipped
settings are then trained on the same fresh seeds.
"""

import argparse
import contextlib
import json
import pathlib
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from typing import Any

import psutil

import acmelike

TASKS = {
  'ppo-pendulum': (
    'gin/ppo_pendulum.gin',
    'Optimizer.learning_rate = 1e-5',
    'PPOLearner.entropy_cost = 0.2',
    'PPOLearner.num_epochs = 1',
    'GAE.discount = 0.8',
  ),
  'dqn-cartpole': (
    'gin/dqn.gin',
    'Optimizer.learning_rate = 1e-5',
    'NStepAdder.n = 1',
    'NStepAdder.discount = 0.8',
    'DQNLearner.target_every = 10000',
  ),
}
KILLED = 'dqn-cartpole'


def kill_during(command: Sequence[str], run_dir: pathlib.Path, rows: int) -> None:
  """Sends SIGKILL to the study and its workers, once that run has so many rows."""
  metrics = run_dir / 'metrics.jsonl'
  with subprocess.Popen(command, stdout=subprocess.DEVNULL) as study:
    while not (metrics.exists() and metrics.read_bytes().count(b'\n') >= rows):
      if study.poll() is not None:
        raise RuntimeError('The study ended before it could be killed.')
      time.sleep(0.02)
    for process in [study, *psutil.Process(study.pid).children(recursive=True)]:
      with contextlib.suppress(psutil.NoSuchProcess):
        process.kill()


def recorded(folder: pathlib.Path) -> list[dict[str, Any]]:
  """Each trial, and when each of its files was last written."""
  trials = json.loads((folder / 'study.json').read_text())['trials']
  paths = [(folder / 'trials' / f'{x["number"]:04d}').rglob('*') for x in trials]
  return [
    trial | {'files': {path: path.stat().st_mtime_ns for path in own}}
    for trial, own in zip(trials, paths, strict=True)
  ]


def check_none_lost(
  before: list[dict[str, Any]], folder: pathlib.Path, count: int
) -> str:
  after = recorded(folder)
  assert [x['number'] for x in after if x['result']] == list(range(count))
  assert len(list(folder.glob('trials/*'))) == count
  assert len({json.dumps(x['values']) for x in after}) == count
  resumed = []
  for old, new in zip(before, after, strict=False):
    assert old == new if old['result'] else old['values'] == new['values']
    if not old['result']:
      log = (folder / 'trials' / f'{old["number"]:04d}' / 'log.txt').read_text()
      [line] = [x for x in log.splitlines() if x.startswith('Resuming')]
      resumed.append(f'trial {old["number"]} resumed at {line.rpartition(" at ")[2]}')
  return (
    f'Killed after {len(before) - len(resumed)} trials, which were not touched again; '
    f'{", ".join(resumed)} All {count} ended, each with other settings.'
  )


def measure(name: str, folder: pathlib.Path, trials: int, seeds: int) -> str:
  recipe, *poor = TASKS[name]
  folder.mkdir(parents=True, exist_ok=True)
  lines = [f'include {recipe!r}', 'Experiment.checkpoint_seconds = 2', *poor]
  (folder / 'poor.gin').write_text('\n'.join(lines))
  study = folder / 'study'
  command = [sys.executable, '-m', 'acmelike', 'tune', str(folder / 'poor.gin')]
  command += [f'--study_dir={study}', f'--trials={trials}', f'--fresh_seeds={seeds}']
  command += ['--jobs=1', '--json']
  before = None
  if name == KILLED and not study.exists():
    kill_during(command, study / 'trials' / f'{trials // 2:04d}', rows=25)
    before = recorded(study)
  found = json.loads(subprocess.check_output(command))
  if before:
    print(f'{name}: {check_none_lost(before, study, trials)}', flush=True)

  runs = acmelike.sweep(recipe, folder / 'shipped', seeds=seeds, first_seed=1, jobs=1)
  sides = [found['confirmation'][side]['values'] for side in ('untuned', 'winner')]
  sides.append([run['summary']['eval/return'] for run in runs])
  assert all(len(side) == seeds for side in sides), 'A run has no result.'
  worst, tuned, shipped = map(statistics.mean, sides)
  cells = [f'{statistics.mean(x):.0f} ({min(x):.0f} to {max(x):.0f})' for x in sides]
  pruned = sum(trial['state'] == 'pruned' for trial in found['trials'])
  cells += [f'{(tuned - worst) / (shipped - worst):.0%}', f'{pruned} of {trials}']
  return f'| `{name}` | {" | ".join(cells)} | {found["winner"]["value"]:.0f} |'


def main() -> None:
  parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
  parser.add_argument('names', nargs='*', help=f'of {", ".join(TASKS)}; default: both')
  parser.add_argument('--trials', type=int, default=30)
  parser.add_argument('--seeds', type=int, default=5, help='fresh ones')
  parser.add_argument('--folder', help='keeps the studies; default: a temporary one')
  options = parser.parse_args()
  with tempfile.TemporaryDirectory() as temporary:
    folder = pathlib.Path(options.folder or temporary)
    rows = [
      measure(name, folder / name, options.trials, options.seeds)
      for name in options.names or TASKS
    ]
  print('| task | poor | tuned | shipped | gap closed | pruned | winning trial |')
  print('|---' * 7 + '|', *rows, sep='\n')


if __name__ == '__main__':
  main()
