"""Gives a study's runs to workers: first the trials, then those on fresh seeds."""

import dataclasses
import sys
import threading
from collections.abc import Callable, Sequence

from acmelike.errors import Interrupted, UsageError
from acmelike.sweeping import slots
from acmelike.sweeping.slots import Advance, Job, Outcome
from acmelike.tuning import pruning, search
from acmelike.tuning.objective import Curve, Result
from acmelike.tuning.study import Study, Trial
from acmelike.tuning.tables import result_in_words

_LOG = 'log.txt'
_UNSCORED = 3  # Trials that may finish with no value, if none has one yet.

Do = Callable[[Job], Outcome]


class Conductor:
  """Each worker has a thread, and only one at a time touches the study."""

  def __init__(
    self,
    study: Study,
    files: Sequence[str],
    bindings: Sequence[str],
    workers: Sequence[Advance],
  ):
    self._study, self._files, self._bindings = study, files, bindings
    self._workers, self._lock = workers, threading.Lock()

  def search(self, count: int, prune: bool) -> None:
    """Until there are so many trials, or the space has no more."""
    study = self._study
    if study.winner() is None:  # The cause may lie outside the study, and be mended.
      for trial in study.trials:
        if trial.result and trial.result.state != 'diverged':
          trial.result = None
    waiting: list[Trial | None] = [x for x in study.trials if not x.result]
    total = max(count, len(study.trials))
    say(f'{len(study.trials) - len(waiting):,} of {total:,} trials have ended.')

    def work(trial: Trial | None, do: Do) -> None:
      with self._lock:
        trial, peers = trial or self._new_trial(), self._peers() if prune else []
      if trial:
        self._train(trial, peers if trial.number else [], do)
        with self._lock:
          self._check_has_metric()

    slots.distribute(
      waiting + [None] * (total - len(study.trials)), self._workers, work
    )
    is_short = len(study.trials) < total
    if not all(x.result for x in study.trials) or (is_short and self._proposal()):
      raise _stopped()
    if is_short:
      say(f'The space has no more settings than these {len(study.trials)}.')

  def confirm(self, winner: Trial, seeds: int) -> None:
    """Seed by seed, the winner and the untuned settings."""
    study = self._study
    sides = {winner.number: winner.values, 0: {}}
    known = {(x.number, x.seed): x for x in study.confirmations}
    wanted = [
      known.get((number, seed)) or Trial(number, values, seed)
      for seed in range(study.seed + 1, study.seed + 1 + seeds)
      for number, values in sides.items()
    ]
    study.confirmations += [x for x in wanted if (x.number, x.seed) not in known]
    if waiting := [run for run in wanted if not run.result]:
      say(f'Trial {winner.number} has won. Confirming it on {seeds} fresh seeds.')
      slots.distribute(waiting, self._workers, lambda x, do: self._train(x, [], do))
    if not all(run.result for run in waiting):
      raise _stopped()

  def _new_trial(self) -> Trial | None:
    study = self._study
    if (values := self._proposal() if study.trials else {}) is None:
      return None
    study.trials.append(Trial(len(study.trials), values, study.seed))
    study.save()
    return study.trials[-1]

  def _proposal(self) -> dict[str, str] | None:
    return search.propose(self._study.space, self._study.tried(), self._study.seed)

  def _peers(self) -> list[Curve]:
    curves = [x.result.curve for x in self._study.trials if x.result and x.result.curve]
    return curves[-pruning.MOST_PEERS :]

  def _train(self, run: Trial, peers: Sequence[Curve], do: Do) -> None:
    study = self._study
    path = study.path_of(run)
    path.mkdir(parents=True, exist_ok=True)
    (path / _LOG).touch()
    given = {
      'gin_files': self._files,
      'gin_bindings': [*self._bindings, *run.bindings],
      'seed': run.seed,
      'run_dir': str(path),
      'objective': dataclasses.asdict(study.objective),
      'peers': peers,
    }
    job = {
      'call': 'acmelike.tuning.trial_job:train',
      'with': given,
      'log': str(path / _LOG),
    }
    say(f'{path}: started, with {", ".join(run.bindings) or "the untuned settings"}.')
    if (outcome := do(job))['status'] == 'failed':
      outcome = do(job)  # It resumes: the kill of a process is no verdict on settings.
    if outcome['status'] == 'stopped':
      return
    with self._lock:
      is_done = outcome['status'] == 'done'
      run.result = (
        Result(**outcome['value'])
        if is_done
        else Result('failed', error=outcome['message'])
      )
      study.save()
      best = ''
      if run.seed == study.seed and (winner := study.winner()):
        best = f' The best is trial {winner.number}.'
      say(f'{path}: {result_in_words(run.result)}.{best}')

  def _check_has_metric(self) -> None:
    ended = [x.result for x in self._study.trials if x.result]
    lacking = [x for x in ended if x.state == 'finished' and x.value is None]
    if len(lacking) >= _UNSCORED and self._study.winner() is None:
      raise UsageError(
        f'No trial can be ranked. {lacking[0].error} Give one of those as --metric; '
        'the trials are kept.'
      )


def _stopped() -> Interrupted:
  return Interrupted('Stopped, and saved. To go on, run the same command again.')


def say(message: str) -> None:
  print(message + '\n', end='', file=sys.stderr, flush=True)  # Threads share stderr.
