"""IQL on a dataset four times the memory cap that it runs under, beside IQL in memory.

    python benchmarks/streaming.py

The data is random actions on a pendulum with 111 sensors, as many as D4RL's Ant has.
The baseline is the same command, with no cap, on the first million steps.

The cap is RLIMIT_DATA, under which an allocation fails. It bounds all private writable
memory, touched or not: the heap, anonymous maps and threads' stacks. It does not bound
mapped files or the system's cache of them. So the run's files are dropped from that
cache as training begins, and again whenever its resident memory and what it has read
since come to 95% of the cap. Batches thus come from the disk, though conversion may use
the cache. Linux only. It needs about 17 times the cap on disk, and removes it all.
"""

import argparse
import contextlib
import json
import math
import os
import pathlib
import re
import resource
import subprocess
import sys
import tempfile
import time

import h5py
import numpy as np

import acmelike

_SENSORS, _EPISODE_STEPS, _EPISODES_AT_ONCE = 111, 200, 500
_STEP_BYTES = 4 * (_SENSORS + 2)
_MIXING = np.random.default_rng(0).normal(size=(3, _SENSORS)).astype(np.float32)
_BASELINE_STEPS = 1_000_000
_EVALUATIONS = 30


def roll_out(policy, count: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
  """Episodes of Gymnasium's Pendulum-v1, one after another, under D4RL's names."""
  angle, speed = rng.uniform(-np.pi, np.pi, count), rng.uniform(-1, 1, count)
  seen = np.empty((count, _EPISODE_STEPS, _SENSORS), np.float32)
  actions, rewards = np.empty((2, count, _EPISODE_STEPS), np.float32)
  for t in range(_EPISODE_STEPS):
    seen[:, t] = np.stack([np.cos(angle), np.sin(angle), speed / 4], axis=1) @ _MIXING
    actions[:, t] = torque = policy(seen[:, t])
    upright = (angle + np.pi) % (2 * np.pi) - np.pi
    rewards[:, t] = -(upright**2 + 0.1 * speed**2 + 0.001 * torque**2)
    speed = np.clip(speed + 0.05 * (15 * np.sin(angle) + 3 * torque), -8, 8)
    angle = angle + 0.05 * speed
  return {
    'observations': seen.reshape(-1, _SENSORS),
    'actions': actions.reshape(-1, 1),
    'rewards': rewards.reshape(-1),
    'timeouts': np.arange(rewards.size) % _EPISODE_STEPS == _EPISODE_STEPS - 1,
  }


def write_dataset(path: pathlib.Path, least_steps: int) -> int:
  rng, size = np.random.default_rng(1), _EPISODES_AT_ONCE * _EPISODE_STEPS
  steps = -(-least_steps // size) * size
  with h5py.File(path, 'w') as file:
    for start in range(0, steps, size):
      arrays = roll_out(lambda x: rng.uniform(-2, 2, len(x)), _EPISODES_AT_ONCE, rng)
      for name, x in arrays.items():
        file.require_dataset(name, (steps, *x.shape[1:]), x.dtype)
        file[name][start : start + size] = x
  return steps


def train(data: pathlib.Path, updates: int, cap: int | None) -> dict[str, float]:
  """Runs the command with its defaults for streaming, and watches its memory."""
  run, shards = data.with_suffix('.run'), data.with_suffix('.shards')
  bindings = {'DATASET': str(data), 'STEPS': updates, 'Dataset.shard_dir': str(shards)}
  bindings |= {'Experiment.report_every': updates // 10}
  bindings |= {'Experiment.value_estimator': None}
  bindings |= {'TwinCritic.target_rate': 0.05}  # It learns sooner, at the same cost.
  command = [sys.executable, '-m', 'acmelike', 'train', '--gin_files=gin/iql.gin']
  command += [f'--gin_bindings={name}={x!r}' for name, x in bindings.items()]

  process = subprocess.Popen(
    [*command, f'--run_dir={run}'],
    env=os.environ | {'JAX_PLATFORMS': 'cpu'},
    stdout=sys.stderr,
  )
  if cap:
    resource.prlimit(process.pid, resource.RLIMIT_DATA, (cap, cap))
  found = dict.fromkeys(('VmData', 'RssAnon', 'VmHWM', 'read_bytes'), 0.0)
  began, at_start, dropped_at, now = time.monotonic(), None, -math.inf, {}
  try:
    while process.poll() is None:
      with contextlib.suppress(OSError):  # It has just ended.
        now = _counters(process.pid)
      found = {name: max(x, now.get(name, 0)) for name, x in found.items()}
      if (run / 'metrics.jsonl').exists():
        at_start = at_start or (time.monotonic() - began, found['read_bytes'])
        cached = found['read_bytes'] - dropped_at
        if cap and now.get('VmRSS', 0) + cached > 0.95 * cap:
          _drop_from_cache([data, *shards.rglob('*.bin')])
          dropped_at = found['read_bytes']
      time.sleep(0.05)
  finally:
    process.kill()
  if process.returncode or not at_start:
    sys.exit(f'The run failed with status {process.returncode}.')
  rows = [json.loads(x) for x in (run / 'metrics.jsonl').read_text().splitlines()]
  first, last = rows[1], rows[-1]  # By the clock, after compiling, with all else.
  return found | {
    'rate': (last['updates'] - first['updates']) / (last['seconds'] - first['seconds']),
    'start': at_start[0],
    'read_bytes': found['read_bytes'] - at_start[1],
    'shards': sum(x.stat().st_size for x in shards.rglob('*.bin')),
    'return': mean_return(run),
  }


def mean_return(run: pathlib.Path | None) -> float:
  """Of a run's policy, or of random actions."""
  policy, rng = run and acmelike.load_policy(run), np.random.default_rng(2)

  def act(seen: np.ndarray) -> np.ndarray:
    return np.ravel([policy(x) if policy else rng.uniform(-2, 2) for x in seen])

  return roll_out(act, _EVALUATIONS, rng)['rewards'].sum() / _EVALUATIONS


def _counters(process_id: int) -> dict[str, int]:
  folder = pathlib.Path('/proc', str(process_id))
  text = (folder / 'status').read_text() + (folder / 'io').read_text()
  found = re.findall(r'^(\w+):\s+(\d+)( kB)?$', text, re.MULTILINE)
  return {name: int(x) * (1024 if unit else 1) for name, x, unit in found}


def _drop_from_cache(paths: list[pathlib.Path]) -> None:
  for path in paths:
    with open(path, 'rb') as file:
      os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def main() -> None:
  parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
  parser.add_argument('--cap_mb', type=int, default=1500)
  parser.add_argument('--times', type=float, default=4, help='the data, in caps')
  parser.add_argument('--updates', type=int, default=6000)
  parser.add_argument('--folder', help='on a disk, not in memory; by default, TMPDIR')
  options = parser.parse_args()
  cap = options.cap_mb * 10**6
  with tempfile.TemporaryDirectory(dir=options.folder) as folder:
    small, large = pathlib.Path(folder, 'small.h5'), pathlib.Path(folder, 'large.h5')
    wanted = int(options.times * cap / _STEP_BYTES)
    write_dataset(small, min(_BASELINE_STEPS, wanted))
    os.sync()
    held = train(small, options.updates, None)
    steps = write_dataset(large, wanted)
    streamed = train(large, options.updates, cap)
  if held['shards'] or not streamed['shards']:
    sys.exit('The baseline must fit in memory, and the other dataset must not.')
  size = steps * _STEP_BYTES
  print(
    f'{steps:,} steps, {size / 1e6:,.0f} MB as float32: {size / cap:.2f} times the '
    f'RLIMIT_DATA of {options.cap_mb:,} MB. Random actions return '
    f'{mean_return(None):.0f}.\n\n| | in memory | streamed |\n|---|---|---|'
  )
  for label, name, unit in [
    ('updates a second', 'rate', 1),
    (f'return after {options.updates:,} updates', 'return', 1),
    ('seconds before training', 'start', 1),
    ('peak MB that the cap counts', 'VmData', 1e6),
    ('peak anonymous resident MB', 'RssAnon', 1e6),
    ('peak resident MB, with mapped files', 'VmHWM', 1e6),
    ('MB read from disk while training', 'read_bytes', 1e6),
    ('MB of shards', 'shards', 1e6),
  ]:
    print(f'| {label} | {held[name] / unit:,.0f} | {streamed[name] / unit:,.0f} |')
  print(f'\nStreamed, it runs at {streamed["rate"] / held["rate"]:.0%} of the speed.')


if __name__ == '__main__':
  main()
