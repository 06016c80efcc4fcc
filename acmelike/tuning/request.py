"""What a user asks of a study, checked against the recipe and the folder."""

import dataclasses
import os
import pathlib
from collections.abc import Sequence
from typing import Any

from acmelike.errors import AcmelikeError, Interrupted, UsageError, listing
from acmelike.reporting.cells import is_higher_better
from acmelike.sweeping import slots
from acmelike.sweeping.slots import Advance
from acmelike.tuning.objective import Objective
from acmelike.tuning.running import Do, say
from acmelike.tuning.spaces import Asked
from acmelike.tuning.study import Study, texts_of


@dataclasses.dataclass(frozen=True)
class Request:
  files: Sequence[str]
  bindings: Sequence[str]
  asked: Asked
  metric: str | None
  minimize: bool | None
  seed: int

  def __post_init__(self) -> None:
    bound = [binding.partition('=')[0].strip() for binding in self.bindings]
    if any(name.endswith('Experiment.seed') for name in (*bound, *self.asked.space)):
      raise UsageError('A study sets the seed itself. Use --seed and --fresh_seeds.')

  def checked(
    self,
    folder: pathlib.Path,
    stored: Study | None,
    workers: Sequence[Advance],
    fit: bool,
  ) -> Study:
    """The stored study or a new one, with nothing written. With `fit`, its runs must
    fit this machine's memory."""
    say('Checking the recipe.' if stored else 'Checking the recipe and the ranges.')
    found = self._ask(workers, 'describe', names=list(self.asked.space), fit=fit)
    objective = self._objective(found)
    if stored:
      return self._resumed(stored, found, objective)
    probes = {name: x.probes() for name, x in self.asked.space.items()}
    vetted = self._ask(
      workers, 'vet', probes=probes, defaults=self.asked.defaults, fit=fit
    )
    left_out = vetted['left_out']
    space = {name: x for name, x in self.asked.space.items() if name not in left_out}
    if not space:
      reasons = [f'{name}: {reason}' for name, reason in left_out.items()]
      raise UsageError(
        listing('No default range fits this run. Give a --range.', reasons)
      )
    return Study(
      folder=folder,
      space=space,
      asked=texts_of(self.asked.space),
      left_out=left_out,
      settings=found['settings'],
      untuned={name: x for name, x in found['values'].items() if name in space},
      objective=objective,
      seed=self.seed,
      can_prune=all(x.items() <= found.items() for x in vetted['yardsticks']),
    )

  def _objective(self, found: dict[str, Any]) -> Objective:
    if not (metrics := [self.metric] if self.metric else found['metrics']):
      raise UsageError(
        'This run has no environment, and its logs give no estimate of its value, so '
        'trials cannot be ranked. Bind ENV, or name a --metric.'
      )
    is_lower_better = not is_higher_better(metrics[0])
    minimize = is_lower_better if self.minimize is None else self.minimize
    return Objective(metrics, minimize, found['limits'], found['phase'], found['unit'])

  def _resumed(
    self, study: Study, found: dict[str, Any], objective: Objective
  ) -> Study:
    # A default that the study does not record came with a later version.
    names = study.settings.keys() | found['bound']
    settings = {name: x for name, x in found['settings'].items() if name in names}
    study.refuse_changes('another recipe', study.settings, settings)
    if study.winner() is None:  # Nothing has been ranked, perhaps for a typing error.
      study.objective = objective
    there, here = (
      {'--seed': seed, '--metric': ' or '.join(x.metrics), '--minimize': x.minimize}
      for seed, x in ((study.seed, study.objective), (self.seed, objective))
    )
    study.refuse_changes('other flags', there, here)
    return study

  def _ask(self, workers: Sequence[Advance], call: str, **given: Any) -> dict[str, Any]:
    job = {
      'call': f'acmelike.tuning.inspection:{call}',
      'with': {'files': self.files, 'bindings': self.bindings, **given},
      'log': os.devnull,
    }
    outcome: dict[str, Any] = {'status': 'stopped'}

    def work(_: None, do: Do) -> None:
      outcome.update(do(job))

    slots.distribute([None], workers[:1], work)
    if outcome['status'] == 'stopped':
      raise Interrupted('Stopped before any trial began.')
    if outcome['status'] != 'done':
      kind = UsageError if outcome['status'] == 'refused' else AcmelikeError
      raise kind(outcome['message'])
    return outcome['value']
