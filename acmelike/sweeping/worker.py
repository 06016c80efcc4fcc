"""A process that does one job after another, so that they share its start-up.

Each line of its input is a job, and each line of its output that job's outcome. When
the input closes, however the sweep ended, the run under way saves and stops.
"""

import contextlib
import json
import os
import pkgutil
import queue
import signal
import sys
import threading
import traceback
import warnings
from collections.abc import Iterator
from typing import IO, Any

from acmelike import errors
from acmelike.utils import compiled, consent, machine


def main(cores: list[int]) -> None:
  machine.pin_to(cores)  # Before JAX counts them.
  machine.put_off_full_collections()
  compiled.keep_compiled_programs()
  # What a component reads or prints must not mix with the jobs and their outcomes.
  requests, replies = os.fdopen(os.dup(0)), os.fdopen(os.dup(1), 'w')
  os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
  jobs: queue.SimpleQueue[dict[str, Any]] = queue.SimpleQueue()
  threading.Thread(target=_listen, args=(requests, jobs), daemon=True).start()
  signal.signal(signal.SIGTERM, signal.default_int_handler)
  with contextlib.suppress(KeyboardInterrupt, BrokenPipeError):
    while True:
      outcome = _attempt(jobs.get())
      print(json.dumps(outcome), file=replies, flush=True)
      if outcome['status'] != 'done':  # It may have left anything behind.
        return


def _listen(requests: IO[str], jobs: queue.SimpleQueue[dict[str, Any]]) -> None:
  for line in requests:
    jobs.put(json.loads(line))
  if hasattr(signal, 'pthread_kill'):  # This also wakes a thread that waits.
    signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)
  else:
    signal.raise_signal(signal.SIGTERM)
    jobs.put({})


def _attempt(job: dict[str, Any]) -> dict[str, Any]:
  try:
    with _as_if_launched(job), consent.trusting(job.get('trust', False)):
      from acmelike.experiment import training
      from acmelike.sweeping import checks, vmapping

      calls: dict[str, Any] = {
        'check': checks.check_seeds,
        'train': training.train,
        'find_groups': vmapping.find_groups,
        'train_together': vmapping.train,
      }
      call = calls.get(job['call']) or pkgutil.resolve_name(job['call'])  # A study's.
      return {'status': 'done', 'value': call(**job['with'])}
  except Exception as error:
    return outcome_of(error)


def outcome_of(error: Exception) -> dict[str, Any]:
  """It also goes to the log."""
  if isinstance(error, errors.Interrupted):
    print(error, file=sys.stderr)
    return {'status': 'stopped'}
  if isinstance(error, errors.AcmelikeError):
    print(message := errors.in_words(error), file=sys.stderr)
    status = 'refused' if isinstance(error, errors.UsageError) else 'failed'
    return {'status': status, 'message': message}
  traceback.print_exception(error)
  message = ''.join(traceback.format_exception(error, limit=-1)[1:]).strip()
  return {'status': 'failed', 'message': message[-2000:]}


@contextlib.contextmanager
def _as_if_launched(job: dict[str, Any]) -> Iterator[None]:
  try:
    os.chdir(job['cwd'])
    log = os.open(job['log'], os.O_WRONLY | os.O_APPEND)
  except FileNotFoundError as error:
    raise errors.UsageError(
      f"This host does not see {error.filename}. A sweep's hosts must share the "
      'working directory and --sweep_dir, at the same paths.'
    ) from None
  for stream in (1, 2):
    os.dup2(log, stream)
  os.close(log)
  try:
    with warnings.catch_warnings():  # Or each would be shown only in the first run.
      warnings.showwarning = errors.show_warning
      yield
  finally:
    sys.stdout.flush()
