"""Functions that a run calls at each row of metrics, and what they are shown."""

import copy
import dataclasses
import functools
import inspect
import math
import pathlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol, runtime_checkable

import numpy as np

from acmelike.components import as_gin
from acmelike.core import Tree, find
from acmelike.core.costs import Limits
from acmelike.errors import UsageError
from acmelike.experiment.phase import BuiltPhase
from acmelike.runs.policy import Policy

Row = Mapping[str, float]


@dataclasses.dataclass
class Report:
  """What a callback is given.

  Attributes:
    rows: the phase's rows of metrics so far, those before a resume included.
    params: the learner's parameters. Training reuses their buffers, so keep copies.
    run_dir: the run's directory.
    limits: the cost limits that evaluations are judged against, or None.
    has_environment: whether anything is evaluated before the end.
    is_last_phase: False during a phase that only prepares the next.
    is_last_row: whether the run ends here in any case.
    stopped: the reason that a callback has given to `stop`, or None.
  """

  rows: Sequence[Row]
  params: Tree
  run_dir: pathlib.Path
  limits: Limits | None
  has_environment: bool
  is_last_phase: bool
  is_last_row: bool
  _policy_with: Callable[[Tree], Policy] = dataclasses.field(repr=False)
  stopped: str | None = None

  @property
  def row(self) -> Row:
    """The newest row, with what earlier callbacks have added to it."""
    return self.rows[-1]

  @functools.cached_property
  def policy(self) -> Policy:
    """The present policy, like one from `load_policy`. It may be kept."""
    return self._policy_with(self.params)

  def is_within_limits(self, row: Row) -> bool:
    """Whether that row has an evaluation within every limit. True if there are none."""
    if not (limits := self.limits):
      return True
    return all(
      row.get(f'eval/{limits.statistic}{suffix}', math.inf) <= allowed
      for suffix, allowed in limits.allowed().items()
    )

  def stop(self, reason: str) -> None:
    """Ends the run at this row, with its last evaluation, its tests and its summary."""
    self.stopped = self.stopped or str(reason) or 'a callback stopped it'


Callback = Callable[[Report], Mapping[str, Any] | None]


@runtime_checkable
class HasDeadline(Protocol):
  """A callback that gets a row at a given time, however far off the next one is."""

  @property
  def deadline_seconds(self) -> float: ...


def check_callbacks(callbacks: Sequence[Any]) -> None:
  for each in callbacks:
    if inspect.isclass(each):
      name = each.__name__
      raise UsageError(f'The callback {name} is a class. Write {name}(), to make one.')
    if not callable(each):
      raise UsageError(f'A callback must take a report, but got {as_gin(each):.80}.')


def names_of(callbacks: Sequence[Callback]) -> list[str]:
  """To tell whether a later call of `train` gives the same ones."""
  return [repr(x) if dataclasses.is_dataclass(x) else as_gin(x) for x in callbacks]


class Callbacks:
  """Calls them in their order, during one phase."""

  def __init__(
    self,
    callbacks: Sequence[Callback],
    phase: BuiltPhase,
    rows: Sequence[Row],
    sample_actions: bool,
  ):
    self._callbacks, self._phase, self._rows = callbacks, phase, list(rows)
    self._sample_actions = sample_actions
    self._compiled: Policy | None = None
    timed = [find(HasDeadline, each) for each in callbacks]
    self.deadline = min((x.deadline_seconds for x in timed if x), default=math.inf)

  def __call__(self, row: dict[str, float], **facts: Any) -> str | None:
    """Adds their metrics to `row`. Returns the reason to stop, if they give one."""
    self._rows.append(row)
    report = Report(
      rows=tuple(self._rows),
      has_environment=self._phase.environment is not None,
      _policy_with=self._policy_with,
      **facts,
    )
    for callback in self._callbacks:
      row |= _as_metrics(callback(report), row, as_gin(callback).strip('@()'))
    if (
      row['seconds'] >= self.deadline
    ):  # It has had its row, and may let the run go on.
      self.deadline = math.inf
    return report.stopped

  def _policy_with(self, params: Tree) -> Policy:
    phase = self._phase
    if phase.actor is None:
      raise UsageError('This phase trains no policy. Use report.params.')
    self._compiled = self._compiled or Policy(
      phase.actor, params, phase.spec, sample_actions=self._sample_actions
    )
    policy = copy.copy(self._compiled)
    policy.params = params
    return policy


def _as_metrics(returned: Any, row: Row, callback: str) -> dict[str, float]:
  if returned is not None and not isinstance(returned, Mapping):
    raise UsageError(
      f'The callback {callback} must return a dictionary of metrics or None, but gave '
      f'{returned!r:.80}. To end the run, call report.stop(reason).'
    )
  metrics = {}
  for key, value in (returned or {}).items():
    name = str(key) if '/' in str(key) else f'callback/{key}'
    if name in row:
      raise UsageError(
        f'The callback {callback} gave {name}, which the row has already.'
      )
    try:
      metrics[name] = float(np.asarray(value).item())
    except (TypeError, ValueError):
      raise UsageError(
        f'The callback {callback} gave {value!r:.80} as {name}, which is not a number.'
      ) from None
  return {name: value for name, value in metrics.items() if math.isfinite(value)}
