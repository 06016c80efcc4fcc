"""A worker's jobs before any trial: to build the recipe, and try each range's ends."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from acmelike import errors
from acmelike.config.gin_parsing import settings_in
from acmelike.core import find
from acmelike.core.abilities import HasBudget
from acmelike.errors import UsageError
from acmelike.experiment import training
from acmelike.experiment.runner import Runner
from acmelike.experiment.settings import configured_experiment, is_constrained
from acmelike.runs.configuration import Configuration, configured
from acmelike.runs.run_directory import FREE_TO_CHANGE
from acmelike.tuning.objective import ESTIMATE, RETURN


def describe(
  files: Sequence[str], bindings: Sequence[str], names: Sequence[str], fit: bool
) -> dict[str, Any]:
  """What a study needs to know of the untuned recipe, whose ranges have these names."""
  with _built(files, bindings, fit) as (config, runner):
    record = training.checked_record(config, runner)
    found = settings_in(config.operative())
    settings = {
      name: repr(x) for name, x in found.items() if name not in FREE_TO_CHANGE
    }
    return {
      'settings': settings | {"the dataset's content": record.dataset_fingerprint},
      'bound': sorted(config.bound_names),
      'values': {name: x for name in names if (x := _value_of(name, found))},
      'metrics': _metrics(runner),
      **_yardstick(runner),
    }


def vet(
  files: Sequence[str],
  bindings: Sequence[str],
  probes: Mapping[str, Sequence[str]],
  defaults: Sequence[str],
  fit: bool,
) -> dict[str, Any]:
  """Refuses a range that cannot work, unless it is among the `defaults`.

  Returns:
    'left_out': why each such default is. 'yardsticks': one for each configuration.
  """
  left_out: dict[str, str] = {}
  acting: set[str] = set()
  yardsticks = []

  def fault_of(values: Mapping[str, str]) -> str | None:
    own = [f'{name} = {value}' for name, value in values.items()]
    try:
      with _built(files, [*bindings, *own], fit) as (config, runner):
        acting.update(values.keys() - set(config.check_all_bindings_act()))
        yardsticks.append(_yardstick(runner))
    except errors.Interrupted:
      raise
    except errors.AcmelikeError as error:
      return errors.in_words(error)
    except Exception as error:  # A user's component may refuse a value in any way.
      return repr(error)
    return None

  def reject(name: str, reason: str) -> None:
    if name not in defaults:
      raise UsageError(f'The range over {name} cannot be used. {reason}')
    left_out[name] = reason

  # A build takes seconds, so ranges are tried together, and apart only if that fails.
  for turn in range(max(map(len, probes.values()))):
    values = {k: x[turn % len(x)] for k, x in probes.items() if k not in left_out}
    while values and (fault := fault_of(values)):
      suspects = sorted(values, key=lambda name: name not in str(fault))
      alone = (
        (x, fault_of({x: values[x]}) if values.keys() - {x} else fault)
        for x in suspects
      )
      name, reason = next((x for x in alone if x[1]), ('', None))
      if not reason:
        break  # Only together do they fail, and such a trial is a result.
      reject(name, f'With {values.pop(name)}: {reason}')
  for name in probes:
    if name not in acting and name not in left_out:
      reject(name, 'It has no effect, since a choice swaps out its component.')
  return {'left_out': left_out, 'yardsticks': yardsticks}


@contextlib.contextmanager
def _built(
  files: Sequence[str], bindings: Sequence[str], fit: bool
) -> Iterator[tuple[Configuration, Runner]]:
  """With `fit`, it must fit this machine's memory."""
  with configured(files, bindings) as config:
    config.check_may_train()
    experiment = configured_experiment()
    if experiment.placement.num_processes > 1:
      raise UsageError('A run on several hosts cannot be a trial.')
    with training.built(experiment, None, None) as runner:
      runner.initial_params()
      if fit:
        runner.check_fits()
      yield config, runner


def _value_of(name: str, settings: Mapping[str, Any]) -> str | None:
  """None if the recipe leaves it unset, or to several scopes that disagree."""
  scoped = [x for key, x in settings.items() if key.endswith(f'/{name}')]
  texts = {repr(settings[name])} if name in settings else set(map(repr, scoped))
  if len(texts) != 1:
    return None
  text = texts.pop()
  return _value_of(text[1:], settings) if text.startswith('%') else text


def _metrics(runner: Runner) -> list[str]:
  """Those that say how good a run is, from the best. It may lack all but the last."""
  phase = runner.last_phase
  if phase.trains_model:
    return ['validation/diffusion_loss']
  if phase.environment is None:
    has_value = runner.experiment.value_estimator and not find(HasBudget, phase.actor)
    return [ESTIMATE] if has_value else []
  return [RETURN] if is_constrained(phase.loop.learner) else ['eval/score', RETURN]


def _yardstick(runner: Runner) -> dict[str, Any]:
  """What trials must share, for their curves to be compared on the way."""
  phase, limits = runner.last_phase, None
  if is_constrained(phase.loop.learner):
    limits = runner.experiment.limits_for(phase.loop.learner, phase.spec.costs)
  return {
    'limits': limits and limits.description(),
    'budgets': [x.steps for x in runner.experiment.phases],
    'phase': len(runner.loops()) - 1,
    'unit': f'{phase.unit}s',
  }
