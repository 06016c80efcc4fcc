"""Runs one workload, or our command line, in a cold process, and measures it."""

import contextlib
import dataclasses
import itertools
import json
import os
import pathlib
import re
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Sequence
from typing import Any

from workloads import protocol

_BENCHMARKS = pathlib.Path(__file__).resolve().parents[1]
# Some installers write bytecode and some do not. So both sides get it here.
BYTECODE = {
  'PYTHONPYCACHEPREFIX': str(_BENCHMARKS / '.peers' / 'bytecode'),
  'PYTHONDONTWRITEBYTECODE': '',
}
_VARIABLES = {
  **BYTECODE,
  'PYTHONPATH': str(_BENCHMARKS),
  'JAX_PLATFORMS': 'cpu',
  'CUDA_VISIBLE_DEVICES': '',
  'JAX_ENABLE_COMPILATION_CACHE': 'false',
  'JAX_LOG_COMPILES': '1',
  'WANDB_MODE': 'disabled',
  'WANDB_ERROR_REPORTING': 'false',
}

CAN_PIN = hasattr(os, 'sched_setaffinity')
CORES = len(os.sched_getaffinity(0)) if CAN_PIN else os.cpu_count() or 1
# What a peer is tried with.
THREADS = sorted({1, min(2, CORES), CORES})
PINNED = (False, True) if CAN_PIN and CORES > 1 else (False,)


class Failed(Exception):
  """A workload did not run, or did other work than it should."""


@dataclasses.dataclass(frozen=True)
class Run:
  result: protocol.Json
  seconds_to_result: float
  seconds_to_exit: float
  peak_bytes: int
  log: str  # Each line begins with the seconds since launch.

  def compilations(self, name: str = '') -> list[float]:
    """The seconds that XLA took for each program with that in its name."""
    pattern = rf'Finished XLA compilation of \S*{name}\S* in (\S+) sec'
    return [float(x) for x in re.findall(pattern, self.log)]

  def seconds_compiling(self) -> float:
    """During which XLA compiled at least one program."""
    pattern = r'(?m)^(\S+) .*Finished XLA compilation of \S+ in (\S+) sec'
    spans = [tuple(map(float, found)) for found in re.findall(pattern, self.log)]
    total = reached = 0.0
    for start, end in sorted((end - seconds, end) for end, seconds in spans):
      total, reached = total + max(end - max(start, reached), 0), max(reached, end)
    return total


def workload(
  name: str,
  python: str | pathlib.Path = sys.executable,
  pinned: bool = False,
  wide_vectors: bool = False,
  **arguments: Any,
) -> Run:
  """Runs a module of this package.

  Args:
    name: the module's.
    python: of the environment to run it in.
    pinned: keep it, and its children, on one core.
    wide_vectors: have XLA prefer 512-bit vector instructions.
    **arguments: the workload's own.
  """
  command = [python, '-m', f'workloads.{name}', json.dumps(arguments)]
  variables = {'XLA_FLAGS': '--xla_cpu_prefer_vector_width=512'} if wide_vectors else {}
  return _run(command, protocol.RESULT_FILE, pinned, variables)


def train(recipe: str, bindings: protocol.Json, *overlays: str) -> Run:
  """Runs our command line. The result holds the `rows` of metrics.jsonl."""
  command = [sys.executable, _BENCHMARKS.parent / 'examples' / 'run.py']
  command += [*(f'--gin_files={file}' for file in (recipe, *overlays)), '--run_dir=run']
  command += [f'--gin_bindings={text}' for text in as_gin(bindings)]
  return _run(command, 'run/metrics.jsonl', False, {})


def train_for_rate(
  recipe: str, bindings: protocol.Json, budget: int, unit: str = 'steps'
) -> Run:
  """The result also holds the `seconds` of training alone, and its steady `rate`."""
  brief = {'Evaluator.every': budget, 'Evaluator.episodes': 1}
  brief |= {'Experiment.safe_policy': None, 'Experiment.report_every': budget // 10}
  run = train(recipe, bindings | brief | {'STEPS': budget})
  rates = [row[f'{unit}_per_second'] for row in run.result['rows'][1:]]
  spent = itertools.pairwise(row[unit] for row in run.result['rows'])
  seconds = sum((b - a) / rate for (a, b), rate in zip(spent, rates, strict=True))
  run.result.update(rate=protocol.steady(rates), seconds=seconds)
  return run


def describe(recipe: str, bindings: protocol.Json) -> protocol.Json:
  return workload('describe', recipe=recipe, bindings=as_gin(bindings)).result


class Reference(str):
  """A value that gin reads as `@name`."""

  def __repr__(self) -> str:
    return f'@{self}'


def as_gin(bindings: protocol.Json) -> list[str]:
  return [f'{name} = {value!r}' for name, value in bindings.items()]


def _run(
  command: Sequence[Any], result_file: str, pinned: bool, variables: dict[str, str]
) -> Run:
  with tempfile.TemporaryDirectory() as folder:
    began, lines = time.time(), []
    process = subprocess.Popen(
      command,
      cwd=folder,
      env=os.environ | _VARIABLES | variables,
      stdin=subprocess.DEVNULL,
      stdout=subprocess.PIPE,
      stderr=subprocess.STDOUT,
      start_new_session=True,
      preexec_fn=_pin if pinned else None,
    )

    def read() -> None:
      for line in process.stdout or ():
        lines.append(f'{time.time() - began:.3f} {line.decode(errors="replace")}')

    (reader := threading.Thread(target=read, daemon=True)).start()
    try:
      _, status, usage = os.wait4(process.pid, 0)
      ended = time.time()
      process.returncode = os.waitstatus_to_exitcode(status)
    finally:
      # A worker that outlived it would slow whatever is measured next.
      with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    reader.join()
    text = ''.join(lines)
    if process.returncode:
      shown = ' '.join(map(str, command))
      raise Failed(f'Status {process.returncode} from {shown}\n{text[-2000:]}')
    path = pathlib.Path(folder, result_file)
    rows = [json.loads(line) for line in path.read_text().splitlines()]
    return Run(
      result={'rows': rows} if path.suffix == '.jsonl' else rows[0],
      # The file's own time stamp, since watching it would take a share of a core.
      seconds_to_result=path.stat().st_mtime - began,
      seconds_to_exit=ended - began,
      peak_bytes=usage.ru_maxrss * (1 if sys.platform == 'darwin' else 1024),
      log=text,
    )


def _pin() -> None:
  os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
