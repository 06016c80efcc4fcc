"""What a policy is worth, from logged episodes alone. See docs/fitted-q.md."""

import math
import warnings
from typing import NamedTuple

import jax
import numpy as np

from acmelike.components import Count, Fraction, component
from acmelike.core import Actor, Key, Tree, find
from acmelike.core.abilities import HasBudget
from acmelike.core.costs import by_suffix
from acmelike.datasets import Episodes
from acmelike.errors import DivergenceError, UsageError
from acmelike.evaluation import bootstrap
from acmelike.evaluation.fitted_q import coverage, episode_costs, fitting
from acmelike.evaluation.fitted_q.fitting import Values
from acmelike.evaluation.fitted_q.logged_steps import LoggedSteps
from acmelike.evaluation.fitted_q.occupancy import occupancy
from acmelike.evaluation.protocols import as_row
from acmelike.learners.offline.fitted_q import Backup
from acmelike.sources.offline import OfflineData
from acmelike.utils.progress import say

_POLICY, _BEHAVIOUR = 0, 1
_BEHAVIOUR_MEMBERS = 3  # Fewer will do: they only continue the logged returns.
_FEWEST_BLOCKS = bootstrap.FEWEST_FOR_A_MEAN
_FEWEST_VISITED = 5  # Blocks.
_MOST_GROUPS = 128  # Of blocks, to resample.
_MOST_CHECKED = 50_000  # Transitions.
_MOST_STARTS = 2048
_ACTION_WEIGHT = 0.25  # In a distance: one action moves the next state only a little.


class _Starts(NamedTuple):
  """A value is the mean of known + factor * Q(state, action) over these K."""

  blocks: np.ndarray  # [K]
  known: np.ndarray  # [K, C]
  factors: np.ndarray  # [K]
  states: np.ndarray  # [K, S]
  actions: np.ndarray  # [K, A]


class _Evidence(NamedTuple):
  """What the log says of one policy's M fits."""

  values: np.ndarray  # Each one's estimate, [M, C].
  checks: np.ndarray  # Independent estimates that correct the fits' errors, [G, C].
  blocks_visited: float  # The effective number that the checks rest on.
  leaving: float  # The discounted probability of leaving the log.


@component
class FittedQEvaluator:
  """Estimates a policy's discounted return where there is no environment to try it.

  Attributes:
    discount: of the values, whatever the agent's own is.
    updates: of the fit. A longer horizon or a harder task needs more.
    ensemble_size: the fits to the policy, each without one fold of the data.
    width: of each one's two hidden layers.
    max_transitions: a random sample of this size stands for more.
    max_share_outside_data: a policy that leaves the data in more of the logged
      states, or with a greater probability, gets a warning and no interval.
  """

  discount: Fraction = 0.99
  updates: Count = 8000
  ensemble_size: Count = 5
  width: Count = 64
  max_transitions: Count = 200_000
  max_share_outside_data: Fraction = 0.1

  def __post_init__(self) -> None:
    if self.discount == 1:
      raise UsageError('FittedQEvaluator.discount must be below 1.')
    if self.ensemble_size < 2:
      raise UsageError(
        'FittedQEvaluator.ensemble_size must be at least 2, to give an interval.'
      )

  def estimate(
    self, data: OfflineData, actor: Actor, params: Tree, key: Key, sample_actions: bool
  ) -> dict[str, float]:
    """The 'eval/...' values of a row. What fails is left out, with a warning.

    All the data's episodes count, with their raw rewards. One key gives one result.
    """
    results, budget = {'discount': self.discount}, find(HasBudget, actor)
    if jax.tree.leaves(actor.initial_memory()) and not budget:
      _warn('There is no estimate of the value: that needs an actor without memory.')
      return as_row(results)
    rng = np.random.default_rng(np.asarray(jax.random.key_data(key)))
    log = LoggedSteps(data, actor, params, sample_actions, self.max_transitions, rng)
    results['share_outside_data'] = outside = self._check_coverage(log, budget)
    is_in_data = outside <= self.max_share_outside_data
    try:
      if not np.isfinite(log.proposed).all():
        raise DivergenceError
      if not budget:  # Or its value would depend on more than the state.
        results |= self._values(log, is_in_data, rng)
      if data.episodes.costs is not None:
        results |= episode_costs.of_logs(data.episodes)
        results |= self._episode_costs(log, actor, is_in_data, rng)
    except DivergenceError:
      _warn('There is no estimate of the value: fitted Q evaluation diverged.')
    return as_row(results)

  def _episode_costs(
    self, log: LoggedSteps, actor: Actor, is_in_data: bool, rng: np.random.Generator
  ) -> dict[str, float]:
    if (count := len(log.episodes.lengths)) < _FEWEST_BLOCKS:
      say(
        "The logs cannot support a claim about the policy's episode cost: they have "
        f'{count} episodes, and that takes {_FEWEST_BLOCKS}.'
      )
      return {}

    def fit(items: Backup, possible: np.ndarray) -> Values:
      policies, sizes = [_POLICY] * self.ensemble_size, (self.width, self.updates)
      horizon = 1 / np.mean(1 - items.discount)
      return fitting.fit(items, policies, possible, horizon, *sizes, rng)

    found = episode_costs.EpisodeCosts(log, actor, fit, self.ensemble_size, rng)
    return found.estimates(is_in_data)

  def _check_coverage(self, log: LoggedSteps, budget: HasBudget | None) -> float:
    if budget:
      outside = episode_costs.share_outside_data(log, budget)
    else:
      logged = log.episodes.actions[log.steps]
      outside = coverage.share_outside_data(log.states, logged, log.proposed)
    if outside > self.max_share_outside_data:
      _warn(
        f"The policy's actions leave the data: in {outside:.0%} of logged states it "
        'does something that the log never tried in similar ones. The data cannot show '
        'what follows, so its estimated value may be far off, and has no interval.'
      )
    return outside

  def _values(
    self, log: LoggedSteps, is_in_data: bool, rng: np.random.Generator
  ) -> dict[str, float]:
    blocks = _blocks(log.episodes, 1 / (1 - self.discount))
    # A random number for each block decides which fit leaves it out.
    numbers = rng.permutation(len(blocks))
    block_of_item = numbers[np.searchsorted(blocks, log.steps, side='right') - 1]
    items = self._backups(log, block_of_item)
    policies = [_POLICY] * self.ensemble_size + [_BEHAVIOUR] * _BEHAVIOUR_MEMBERS
    # A value is a weighted mean of these: a step repeated for ever, or a final one.
    extremes = items.signals / (1 - items.discount[:, None])
    possible = np.stack([extremes.min(axis=0), extremes.max(axis=0)])
    horizon = 1 / (1 - self.discount)
    q = fitting.fit(items, policies, possible, horizon, self.width, self.updates, rng)
    chosen = np.argsort(numbers)[:_MOST_STARTS]
    starts = (
      _policy_starts(log, blocks[chosen]),
      self._logged_starts(log, blocks, chosen),
    )
    members = np.split(np.arange(items.weights.shape[1]), [self.ensemble_size])

    signals = [('value', ''), *(('cost', x) for x in by_suffix(log.episodes.costs))]
    results: dict[str, float] = {'start_states': len(chosen)}
    for policy, who in {_POLICY: 'policy', _BEHAVIOUR: 'logged'}.items():
      found = _check(
        q, members[policy], policy, items, block_of_item, starts[policy], rng
      )
      if not (np.isfinite(found.values).all() and np.isfinite(found.checks).all()):
        raise DivergenceError
      has_interval = (is_in_data or policy == _BEHAVIOUR) and self._supports(found, who)
      for signal, (what, suffix) in enumerate(signals[: possible.shape[1]]):
        # The median, since now and then one fit goes far astray.
        name, middle = f'{who}_{what}', float(np.median(found.values[:, signal]))
        results[name + suffix] = middle
        if not has_interval:
          continue
        if bounds := _interval(found, signal, middle, *possible[:, signal]):
          results[f'{name}_low{suffix}'], results[f'{name}_high{suffix}'] = bounds
        else:
          _warn(
            f'The {who} {what}{suffix} has no interval: the log shows no variation.'
          )
    return results

  def _supports(self, found: _Evidence, who: str) -> bool:
    """Whether the log can support an interval. If not, a warning says why."""
    if found.leaving > self.max_share_outside_data:
      reason = (
        f'with a discounted probability of {found.leaving:.0%}, the policy reaches a '
        'state and action unlike any whose outcome is logged'
      )
    elif len(found.checks) < _FEWEST_BLOCKS or found.blocks_visited < _FEWEST_VISITED:
      reason = 'it rests on too few of the logged episodes or steps'
    else:
      return True
    _warn(f'The {who} value may be far off, and has no interval: {reason}.')
    return False

  def _logged_starts(
    self, log: LoggedSteps, blocks: np.ndarray, chosen: np.ndarray
  ) -> _Starts:
    """Each block's own discounted sums, and where a fitted value takes over."""
    episodes, starts = log.episodes, blocks[chosen]
    episode = log.episode_of(starts)
    last = episodes.starts[episode] + episodes.lengths[episode] - 1
    # Sums that ran on into the next block would not be independent.
    ends = np.minimum(last, np.append(blocks[1:], len(episodes.rewards))[chosen])
    ends = np.minimum(ends, starts + math.ceil(10 / (1 - self.discount)))
    terminal = (ends == last) & log.terminated[episode]
    sums, factors = [], []
    for steps in map(np.arange, starts, ends + terminal):
      weights = np.append(1, np.cumprod(self.discount * episodes.discounts_at(steps)))
      sums.append(weights[:-1] @ _signals(episodes, steps))
      factors.append(weights[-1])
    return _Starts(
      blocks=np.arange(len(starts)),
      known=np.stack(sums),
      factors=np.array(factors) * ~terminal,
      states=log.visit(ends)[0],
      actions=log.action_inputs(episodes.actions[ends]),
    )

  def _backups(self, log: LoggedSteps, blocks: np.ndarray) -> Backup:
    """The sampled steps, which are in these blocks, with raw signals."""
    episodes, steps = log.episodes, log.steps
    episode = log.episode_of(steps)
    is_last = steps + 1 == episodes.starts[episode] + episodes.lengths[episode]
    terminal = log.terminates(steps)
    next_states, proposed = log.visit(steps, after=True)
    next_actions = proposed, episodes.actions[steps + ~is_last]
    weights = [
      (blocks[:, None] % members != np.arange(members)).astype(float)
      for members in (self.ensemble_size, _BEHAVIOUR_MEMBERS)
    ]
    actions = log.action_inputs(episodes.actions[steps])
    weights[_POLICY] *= _relevance(actions, log.action_inputs(log.proposed))[:, None]
    weights[_BEHAVIOUR][is_last & ~terminal] = 0  # Its next action is not logged.
    return Backup(
      state=log.states,
      action=actions,
      signals=_signals(episodes, steps),
      discount=self.discount * episodes.discounts_at(steps) * ~terminal,
      next_state=next_states,
      next_actions=np.stack([log.action_inputs(x) for x in next_actions], axis=1),
      weights=np.concatenate(weights, axis=1),
    )


def _blocks(episodes: Episodes, horizon: float) -> np.ndarray:
  """The first step of each nearly independent stretch: of each episode, if many."""
  if len(episodes.lengths) >= _FEWEST_BLOCKS:
    return episodes.starts
  say('There are few episodes, so values are averaged over states all along them.')
  length = max(min(round(2 * horizon), len(episodes.rewards) // _FEWEST_BLOCKS), 1)
  spans = zip(episodes.starts, episodes.starts + episodes.lengths, strict=True)
  return np.concatenate([np.arange(begin, end, length) for begin, end in spans])


def _relevance(logged: np.ndarray, proposed: np.ndarray) -> np.ndarray:
  """Weights [N] that spend a network on actions [N, A] like the policy's.

  They do not depend on what followed, so an exact fit is the same with them.
  """
  distances = np.mean((logged - proposed) ** 2, axis=1)
  weights = (1 + distances / (np.quantile(distances, 0.25) + 0.1)) ** -2
  return weights / weights.mean()


def _signals(episodes: Episodes, steps: np.ndarray) -> np.ndarray:
  columns = [x[steps] for x in jax.tree.leaves((episodes.rewards, episodes.costs))]
  return np.stack(columns, axis=1)


def _policy_starts(log: LoggedSteps, steps: np.ndarray) -> _Starts:
  """Several times each, for a policy that draws its actions."""
  blocks = np.tile(np.arange(len(steps)), _MOST_STARTS // len(steps))
  states, actions = log.visit(steps[blocks])
  ones = np.ones(len(blocks))
  return _Starts(blocks, np.zeros((1, 1)), ones, states, log.action_inputs(actions))


def _check(
  q: Values,
  members: np.ndarray,
  policy: int,
  items: Backup,
  blocks: np.ndarray,
  starts: _Starts,
  rng: np.random.Generator,
) -> _Evidence:
  """Measures the error that the fits fraction, which their spread cannot show.

  A fit's error at the start is the sum of its Bellman residuals over the policy's
  discounted visits. Each residual is from the fit that left its block out, so the
  corrected value is the cross-fitted, doubly robust one of Kallus and Uehara (2022).
  """
  fitted = q(starts.states, starts.actions)[members]
  at_starts = starts.known + starts.factors[:, None] * fitted
  values, groups = at_starts.mean(axis=1), min(starts.blocks.max() + 1, _MOST_GROUPS)
  terms = np.zeros((groups, values.shape[1]))
  deviations = at_starts.mean(axis=0) - values.mean(axis=0)
  np.add.at(terms, starts.blocks % groups, deviations / len(deviations))

  checked = np.flatnonzero(items.weights[:, members].any(axis=1))[:_MOST_CHECKED]
  if len(checked) < _FEWEST_BLOCKS:
    return _Evidence(values, terms, blocks_visited=0, leaving=0)
  items, blocks = jax.tree.map(lambda x: x[checked], (items, blocks))
  now = items.state, items.action
  then = items.next_state, items.next_actions[:, policy]
  visits, leaving = occupancy(
    points=_points(*now),
    successors=_points(*then),
    discounts=items.discount,
    starts=_points(starts.states, starts.actions),
    start_weights=starts.factors / len(starts.factors),
    rng=rng,
  )
  held_out = members[blocks % len(members)], np.arange(len(checked))
  targets = items.signals + items.discount[:, None] * q(*then)[held_out]
  np.add.at(terms, blocks % groups, visits[:, None] * (targets - q(*now)[held_out]))
  # Besides its visits, each block gave the value a start.
  weights = np.bincount(blocks % groups, visits, groups) + 1 / groups
  effective = weights.sum() ** 2 / np.sum(weights**2)
  return _Evidence(values, values.mean(axis=0) + groups * terms, effective, leaving)


def _points(states: np.ndarray, actions: np.ndarray) -> np.ndarray:
  return np.hstack([states, _ACTION_WEIGHT * actions])


def _interval(
  found: _Evidence, signal: int, middle: float, lowest: float, highest: float
) -> tuple[float, float] | None:
  """Holds the fitted value and the corrected one, with the sampling error of both."""
  checks = found.checks[:, signal]
  bounds = bootstrap.interval_of_mean(checks) if lowest < highest else None
  if bounds is None:
    return None
  # Two standard deviations of the fits, whatever one that went astray says.
  spread = 3 * np.median(abs(found.values[:, signal] - middle))
  corrected = checks.mean()
  low = min(middle, corrected) - math.hypot(corrected - bounds[0], spread)
  high = max(middle, corrected) + math.hypot(bounds[1] - corrected, spread)
  # Once the policy has left the log, anything that its rewards allow may follow.
  low -= found.leaving * max(middle - lowest, 0)
  high += found.leaving * max(highest - middle, 0)
  # The sample's extremes may miss a rare reward that a logged return holds.
  return float(max(low, min(lowest, middle))), float(min(high, max(highest, middle)))


def _warn(message: str) -> None:
  warnings.warn(message, stacklevel=1)
