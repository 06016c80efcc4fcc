"""Proposes a trial's settings, by Optuna's tree-structured Parzen estimator.

Optuna is told the trials' ranks, so that one order serves whatever decides it. It keeps
nothing between calls, so a study that was killed proposes what a whole one would.
"""

import contextlib
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from acmelike.errors import import_extra
from acmelike.tuning.spaces import Space

_RANDOM_TRIALS = 8
_DRAWS = 1000  # That may all repeat a trial, before a space counts as used up.

Values = Mapping[str, str]
Tried = Sequence[tuple[Values, tuple[float, ...] | None]]  # No rank while it runs.


def propose(space: Space, tried: Tried, seed: int) -> dict[str, str] | None:
  """Values that no trial has had; None if a space of choices has no more."""
  seed = int(np.random.SeedSequence([seed, len(tried)]).generate_state(1)[0])
  with _optuna() as optuna:
    distributions = {name: x.distribution(optuna) for name, x in space.items()}
    sampler = optuna.samplers.TPESampler(
      n_startup_trials=_RANDOM_TRIALS, multivariate=True, constant_liar=True, seed=seed
    )
    study = _study(optuna, space, tried, sampler)
    taken = [point_of(space, values) for values, _ in tried]
    trial, random = study.ask(distributions), optuna.samplers.RandomSampler(seed)
    drawn = trial.params
    for _ in range(_DRAWS):
      values = {name: x.value_at(drawn[name]) for name, x in space.items()}
      if point_of(space, values) not in taken:
        return values
      drawn = {
        k: random.sample_independent(study, trial, k, x)
        for k, x in distributions.items()
      }
  return None


def point_of(space: Space, values: Values) -> dict[str, float | None]:
  return {name: x.coordinate(values.get(name, '')) for name, x in space.items()}


def _study(optuna: Any, space: Space, tried: Tried, sampler: Any) -> Any:
  study = optuna.create_study(direction='maximize', sampler=sampler)
  distributions = {name: x.distribution(optuna) for name, x in space.items()}
  places = {x: n for n, x in enumerate(sorted({rank for _, rank in tried if rank}))}
  states = optuna.trial.TrialState
  for values, rank in tried:
    point = point_of(space, values)
    if None not in point.values():  # The untuned settings may lie outside.
      trial = optuna.trial.create_trial(
        state=states.COMPLETE if rank else states.RUNNING,
        value=places[rank] if rank else None,
        params=point,
        distributions=distributions,
      )
      study.add_trial(trial)
  return study


@contextlib.contextmanager
def _optuna() -> Iterator[Any]:
  """Silent meanwhile: its messages are of studies that the user never sees."""
  optuna = import_extra('optuna', 'tune')
  before = optuna.logging.get_verbosity()
  optuna.logging.set_verbosity(optuna.logging.ERROR)
  try:
    with warnings.catch_warnings(action='ignore'):
      yield optuna
  finally:
    optuna.logging.set_verbosity(before)
