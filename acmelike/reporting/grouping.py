"""Sorts runs into groups that differ only in seed and task, and labels the groups."""

import collections
import dataclasses
from collections.abc import Mapping, Sequence

from acmelike.errors import UsageError, suggest
from acmelike.reporting import labels, tasks
from acmelike.reporting.runs import Run
from acmelike.reporting.settings import as_text
from acmelike.runs.run_directory import FREE_TO_CHANGE

_ONLY_OBSERVE = {'Evaluator.every', 'Experiment.report_every', 'Experiment.video'}
_NO_DIFFERENCE = {'Experiment.seed', *FREE_TO_CHANGE, *_ONLY_OBSERVE, *tasks.BINDINGS}
_OBSERVERS = ('TensorBoardLogger.', 'VideoRecorder.', 'WandbLogger.')
# It is usual to give each task its own, for all methods alike.
_MAY_GO_WITH_TASK = (
  'Phase.environment',
  'Phase.steps',
  'Phase.schedule_steps',
  '.cost_limit',
  'make_environment.action_repeat',
  'make_environment.kwargs',
  'make_environment.time_limit',
  # A recipe may choose these from the task.
  'EnvironmentSource.num_envs',
  'SequenceAdder.sequence_length',
  'GAE.discount',
  'GAE.lambda_',
  'GAE.target_lambda',
)

_Bindings = dict[str, str]


@dataclasses.dataclass(frozen=True, eq=False)
class Group:
  label: str
  settings: _Bindings  # Those in which groups differ.
  runs: list[Run]


def group_runs(
  task_of: Mapping[Run, str], ignore: Sequence[str], folder_of: Mapping[Run, str]
) -> list[Group]:
  """Settings in `ignore` do not set groups apart, and `folder_of`, if any, does."""
  _check_are_settings(ignore, list(task_of))
  bindings = {run: _that_matter(run, set(ignore)) for run in task_of}
  names = sorted(set().union(*bindings.values()))
  components = {run: {_owner(name) for name in run.settings.values} for run in task_of}
  telling = [
    name
    for name in names
    if _differs(name, bindings, components)
    and not _goes_with_task(name, bindings, task_of)
  ]
  members = collections.defaultdict(list)
  for run, own in bindings.items():
    key = [(name, own[name]) for name in telling if name in own]
    key += [('folder', folder_of[run])] if run in folder_of else []
    members[tuple(key)].append(run)
  shown = [_by_macro(dict(key), runs[0]) for key, runs in members.items()]
  learners = [runs[0].settings.learner for runs in members.values()]
  named = labels.label(shown, learners)
  groups = map(Group, named, shown, members.values())
  return sorted(groups, key=lambda group: labels.natural_order(group.label))


def _check_are_settings(names: Sequence[str], runs: Sequence[Run]) -> None:
  known: set[str] = set()
  for run in runs:
    known.update(run.settings.values, run.settings.macros.values())
    known.update(map(_unscoped, run.settings.values))
  for name in names:
    if name not in known:
      raise UsageError(f'No run has a setting {name!r}.{suggest(name, known)}')


def _that_matter(run: Run, ignore: set[str]) -> _Bindings:
  return {
    name: as_text(value)
    for name, value in run.settings.values.items()
    if _unscoped(name) not in _NO_DIFFERENCE
    and not _unscoped(name).startswith(_OBSERVERS)
    and ignore.isdisjoint([name, _unscoped(name), run.settings.macros.get(name)])
  }


def _differs(
  name: str, bindings: Mapping[Run, _Bindings], components: Mapping[Run, set[str]]
) -> bool:
  """Among the runs that have its component. The choice of that tells others apart."""
  users = [own for run, own in bindings.items() if _owner(name) in components[run]]
  return len({own.get(name) for own in users}) > 1


def _goes_with_task(
  name: str, bindings: Mapping[Run, _Bindings], task_of: Mapping[Run, str]
) -> bool:
  if not name.endswith(_MAY_GO_WITH_TASK):
    return False
  pairs = {(task_of[run], own[name]) for run, own in bindings.items() if name in own}
  return len(pairs) == len(dict(pairs))


def _by_macro(bindings: _Bindings, run: Run) -> _Bindings:
  """Calls a binding by its macro, as the user did."""
  return {run.settings.macros.get(name, name): text for name, text in bindings.items()}


def _unscoped(name: str) -> str:
  return name.rpartition('/')[2]


def _owner(name: str) -> str:
  return name.rpartition('.')[0]
