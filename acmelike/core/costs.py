"""A cost is a number, or a dictionary of named numbers. So is a limit on it."""

import dataclasses
import math
import re
from collections.abc import Mapping
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from dm_env import specs

from acmelike.components import NonNegative, check
from acmelike.core.types import Tree
from acmelike.errors import UsageError

MAX_COSTS = 10  # A step under several constraints tries every subset of them.

CostLimit = NonNegative | Mapping[str, Any]
RiskMeasure = Literal['chance', 'cvar']


def by_suffix(cost: Tree) -> dict[str, Any]:
  """Each cost under the ending of its metrics' names: '', or such as '/heat'."""
  if isinstance(cost, Mapping):
    return {f'/{name}': cost[name] for name in sorted(cost)}
  return {'': cost}


def stack(cost: Tree) -> jax.Array:
  """[..., costs], in the order of their names."""
  return jnp.stack(list(by_suffix(cost).values()), axis=-1)


def unstack(values: Any, like: Tree) -> Tree:
  """A sequence with an entry for each cost, in the structure of `like`."""
  if isinstance(like, Mapping):
    return dict(zip(sorted(like), values, strict=True))
  return values[0]


def zeros(spec: Tree, shape: tuple[int, ...] = ()) -> Tree:
  """For a cost spec, which may be None."""
  return unstack([jnp.zeros(shape, jnp.float32) for _ in by_suffix(spec)], spec)


def spec_of(cost: Tree) -> Tree:
  """The spec of a cost with this structure."""
  if isinstance(cost, Mapping):
    check_names(cost, 'cost')
  return unstack([specs.Array((), np.float32)] * len(by_suffix(cost)), cost)


def check_names(names: Any, what: str) -> None:
  are_words = all(isinstance(x, str) and re.fullmatch(r'[\w-]+', x) for x in names)
  if not (names and are_words):
    raise UsageError(
      f'Each {what} needs a name of letters, digits, _ and -, but the names are '
      f'{list(names)}.'
    )


def in_row(row: Mapping[str, Any], metric: str) -> Any:
  """The number, or the named numbers, that a row has of a metric; or None."""
  named = {
    k[len(metric) + 1 :]: x for k, x in row.items() if k.startswith(f'{metric}/')
  }
  return row.get(metric, named or None)


def in_words(cost: Tree, style: str = '.4g') -> str:
  """Such as '3', or 'heat 3, wear 0.2'."""
  return ', '.join(f'{k[1:]} {x:{style}}'.strip() for k, x in by_suffix(cost).items())


@dataclasses.dataclass(frozen=True)
class Limits:
  """What a policy must hold, for each cost of an episode.

  Attributes:
    values: the limit of each.
    risk: None limits the mean. Otherwise it is a fraction of the episodes, and
    measure: says whether at most so many may be over the limit ('chance'), or whether
      the mean of so many of the costliest must be within it ('cvar').
  """

  values: Any
  risk: float | None = None
  measure: RiskMeasure = 'chance'

  def __post_init__(self) -> None:
    named = by_suffix(self.values)
    if isinstance(self.values, Mapping):
      check_names(self.values, 'cost in COST_LIMIT')
    if len(named) > MAX_COSTS:
      raise UsageError(f'COST_LIMIT takes {MAX_COSTS} costs at most, not {len(named)}.')
    found = [check(f'COST_LIMIT{k}', x, NonNegative) for k, x in named.items()]
    object.__setattr__(self, 'values', unstack(found, self.values))
    if self.risk is not None and not 0 < self.risk < 1:
      raise UsageError(
        f'RISK is a fraction of episodes, above 0 and below 1, but is {self.risk:g}. '
        'For 5%, write RISK=0.05.'
      )

  @property
  def kind(self) -> Literal['mean', 'chance', 'cvar']:
    return 'mean' if self.risk is None else self.measure

  def array(self) -> np.ndarray:
    """The limits [costs], in the order of their names."""
    return np.array(list(by_suffix(self.values).values()), np.float32)

  def in_words(self) -> str:
    plural = 's' * (len(self.allowed()) > 1)
    words = f'its cost limit{plural} of {in_words(self.values, "g")}'
    if self.risk is None:
      return words
    if self.kind == 'chance':
      return f'{words} in {100 * (1 - self.risk):g}% of episodes'
    return f'{words} on the mean of the costliest {100 * self.risk:g}% of episodes'

  def description(self) -> dict[str, Any]:
    """As a summary gives them."""
    risk = (
      {} if self.risk is None else {'risk': self.risk, 'risk_measure': self.measure}
    )
    return {'cost_limit': self.values, **risk}

  @classmethod
  def described_by(cls, results: Mapping[str, Any]) -> 'Limits':
    measure = results.get('risk_measure', 'chance')
    return cls(results['cost_limit'], results.get('risk'), measure)

  def check_fit(self, spec: Tree, owner: str = 'the environment') -> None:
    """Raises unless there is one limit for each cost of the spec."""
    if by_suffix(spec).keys() == by_suffix(self.values).keys():
      return
    if not isinstance(spec, Mapping):
      raise UsageError(
        f'COST_LIMIT names {sorted(self.values)}, but {owner} has one cost '
        "with no name. Give one number, or make info['cost'] a dictionary; or for "
        'logs, Layout.cost.'
      )
    example = ', '.join(f'{name!r}: …' for name in sorted(spec))
    raise UsageError(
      f'There are named costs in {owner}, so write COST_LIMIT={{{example}}}, not '
      f'{self.values!r}.'
    )

  def are_held(self, measured: Mapping[str, Any], by: str = '') -> bool:
    """Whether the figures in a record of episodes are within every limit.

    With `by` = '_bound', whether their upper confidence bounds are.
    """
    return not self.broken(measured, by)

  def broken(self, measured: Mapping[str, Any], by: str = '') -> list[str]:
    """The suffixes of those that are not."""
    figures = by_suffix(measured.get(self.statistic + by, math.inf))
    return [k for k, x in self.allowed().items() if figures.get(k, math.inf) > x]

  @property
  def statistic(self) -> str:
    """The name of what is limited, in metrics and in records."""
    return {'mean': 'cost', 'chance': 'share_over_limit', 'cvar': 'cvar'}[self.kind]

  def allowed(self) -> dict[str, Any]:
    """The most that the statistic may be, by suffix."""
    values = by_suffix(self.values)
    return dict.fromkeys(values, self.risk) if self.kind == 'chance' else values
