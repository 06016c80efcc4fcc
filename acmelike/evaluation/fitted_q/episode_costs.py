"""An episode's undiscounted costs, from logs alone. See docs/fitted-q.md.

Q(s, a, h) is the plain sum of the next h costs, for h up to a window. Its state also
has the time, and for an actor with a budget, how much of that is spent.
"""

import itertools
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from acmelike.core import Actor, find
from acmelike.core.abilities import HasBudget
from acmelike.core.costs import Limits, by_suffix
from acmelike.datasets import Episodes
from acmelike.errors import DivergenceError
from acmelike.evaluation import bootstrap, intervals
from acmelike.evaluation.fitted_q import coverage
from acmelike.evaluation.fitted_q.fitting import Values
from acmelike.evaluation.fitted_q.logged_steps import LoggedSteps
from acmelike.learners.offline.fitted_q import Backup

_WINDOW = 100  # Steps. Each takes a backup, whose errors add up.
_MOST_BLOCKS = 40  # Of an episode. In a longer one, each stands for more steps.
_MOST_ASKED = 1000  # States, to check the policy's actions in.
_STARTS = 256  # Of each block.
_MOST_SPENT = 1.2  # In limits. An actor is the same beyond.
_SPREAD = 3.5  # Of an input that runs from 0 to 1, for a standard deviation near 1.
_T_SCORE = 2.8  # Student's, for 95% of five fits.

# From backups, and the lowest and highest values [2, costs].
Fit = Callable[[Backup, np.ndarray], Values]


def of_logs(episodes: Episodes) -> dict[str, float]:
  results = {}
  for suffix, totals in by_suffix(episodes.total_costs).items():
    results[f'logged_episode_cost{suffix}'] = totals.mean()
    if len(totals) >= bootstrap.FEWEST_FOR_A_MEAN:
      for end, x in zip(('low', 'high'), intervals.interval(totals), strict=True):
        results[f'logged_episode_cost_{end}{suffix}'] = x
  return results


def share_outside_data(log: LoggedSteps, budget: HasBudget) -> float:
  """Among the episodes that held its limit, since it should meet no others' states."""
  episodes, episode = log.episodes, log.episode_of(log.steps)
  is_within = episodes.are_within(budget.cost_limit)[episode]
  if not is_within.any():
    return 1.0
  asked = np.flatnonzero(is_within)[:_MOST_ASKED]
  steps, first = log.steps[asked], episodes.starts[episode[asked]]
  sums = np.cumsum(paid := _stacked(episodes), axis=0) - paid
  memory = budget.memory_at(sums[steps] - sums[first], steps - first)
  # Those states, among a fair sample of the rest.
  order = np.append(asked, np.delete(np.arange(len(episode)), asked))
  return coverage.share_outside_data(
    log.states[order],
    episodes.actions[log.steps[order]],
    log.visit(steps, False, memory)[1],
  )


def _stacked(episodes: Episodes) -> np.ndarray:
  return np.stack(list(by_suffix(episodes.costs).values()), axis=1)


class EpisodeCosts:
  """Fits an ensemble of `members` to the policy, each without one fold of episodes."""

  def __init__(
    self,
    log: LoggedSteps,
    actor: Actor,
    fit: Fit,
    members: int,
    rng: np.random.Generator,
  ):
    episodes, budget = log.episodes, find(HasBudget, actor)
    self._log, self._budget, self._members, self._rng = log, budget, members, rng
    self._costs = _stacked(episodes)
    self._length = episodes.full_length
    self._window = min(self._length, _WINDOW)
    self._limit = np.zeros(self._costs.shape[1])
    self._all = self._alike = np.ones(len(episodes.lengths), bool)
    if budget:
      self._limit = Limits(budget.cost_limit).array()
      self._alike = episodes.are_within(budget.cost_limit)  # Which it imitates.
    extremes = self._costs.min(axis=0).clip(max=0), self._costs.max(axis=0).clip(0)
    self._q = fit(self._backups(), self._window * np.stack(extremes))

  def estimates(self, has_support: bool) -> dict[str, float]:
    """The fits' median. Its interval holds both of the `_totals`."""
    pairs = [self._totals(member) for member in range(self._members)]
    settled, restarted = np.moveaxis(np.array(pairs), 1, 0)
    if not np.isfinite(pairs).all():
      raise DivergenceError
    results, logged = {}, of_logs(self._log.episodes)
    for i, suffix in enumerate(by_suffix(self._log.episodes.costs)):
      middle, other = np.median(settled[:, i]), np.median(restarted[:, i])
      results[f'policy_episode_cost{suffix}'] = middle
      if has_support and np.ptp(self._costs[:, i]):
        # What the logs leave open of their own cost, they leave open of any policy's.
        ends = [logged[f'logged_episode_cost_{x}{suffix}'] for x in ('low', 'high')]
        error = np.hypot(_T_SCORE * settled[:, i].std(ddof=1), np.ptp(ends) / 2)
        floor = 0 if self._costs[:, i].min() >= 0 else -np.inf
        low, high = max(min(middle, other) - error, floor), max(middle, other) + error
        results[f'policy_episode_cost_low{suffix}'] = low
        results[f'policy_episode_cost_high{suffix}'] = high
      elif has_support:
        warnings.warn(
          f"The logs cannot support a claim about the policy's episode cost{suffix}: "
          'it never varies in them.',
          stacklevel=1,
        )
    return results

  def _totals(self, member: int) -> tuple[np.ndarray, np.ndarray]:
    """By one fit, an episode's costs [costs], block by block.

    Past the first window, only the logs say where the policy might be. So it takes over
    from the states of episodes like its own, and the second half of its window counts,
    when it has settled. Also returns the sum of first halves, from any episode.
    """
    half, length, window = self._window // 2, self._length, self._window
    spent = np.zeros_like(self._limit)
    settled = restarted = self._value(member, 0, spent, window, self._all)
    if length == window:
      return settled, restarted
    edges = np.unique(np.linspace(window, length, 1 + _MOST_BLOCKS).round().astype(int))
    if length - window < half * _MOST_BLOCKS:
      edges = np.append(np.arange(window, length, half), length)
    for begin, end in itertools.pairwise(edges):
      steps = min(end - begin, half)
      scale, before = (end - begin) / steps, settled * (begin - half) / begin
      later, sooner = (
        self._value(member, begin - half, before, x, self._alike)
        for x in (half + steps, half)
      )
      restarted = restarted + scale * self._value(
        member, begin, settled, steps, self._all
      )
      settled = settled + scale * (later - sooner)
    lowest = length * self._costs.min(axis=0).clip(max=0)
    return np.maximum(settled, lowest), restarted

  def _value(
    self, member: int, time: int, spent: np.ndarray, steps: int, among: np.ndarray
  ) -> np.ndarray:
    """The mean of so many costs from the logged states at that time, [costs]. Episodes
    that terminated before then count as 0."""
    episodes = self._log.episodes
    lasts = episodes.lengths > time
    among = among if (among & lasts).any() else self._all
    lasting = np.flatnonzero(among & lasts)
    ended = np.sum(among & self._log.terminated & ~lasts)
    chosen = episodes.starts[np.resize(lasting, _STARTS)] + time
    each = np.ones(_STARTS)
    asked = self._asked(chosen, False, each[:, None] * spent, time * each, steps * each)
    return self._q(*asked)[member].mean(axis=0) * len(lasting) / (len(lasting) + ended)

  def _asked(
    self, steps: np.ndarray, after: bool, spent: Any, time: Any, horizon: Any
  ) -> tuple[np.ndarray, np.ndarray]:
    """Q's states, and the policy's actions, before or after those logged steps."""
    memory = self._budget.memory_at(spent, time) if self._budget else None
    states, actions = self._log.visit(steps, after, memory)
    return self._states(states, spent, time, horizon), self._log.action_inputs(actions)

  def _states(self, states: Any, spent: Any, time: Any, horizon: Any) -> np.ndarray:
    used = np.clip(
      spent / np.where(self._limit > 0, self._limit, np.inf), 0, _MOST_SPENT
    )
    own = np.column_stack([used, time / self._length, horizon / self._window])
    return np.hstack([states, _SPREAD * (own - 0.5)], dtype=np.float32)

  def _backups(self) -> Backup:
    """Each logged step at its own time, with a horizon and a spending drawn for it."""
    log, rng, count = self._log, self._rng, len(self._log.steps)
    episode, paid = log.episode_of(log.steps), self._costs[log.steps]
    time = np.minimum(log.steps - log.episodes.starts[episode], self._length - 1)
    horizon = self._length - time
    if self._window < self._length:
      horizon = rng.integers(np.minimum(horizon, self._window)) + 1
    most = _MOST_SPENT * np.minimum(4 * time / self._length, 1)[:, None] * self._limit
    spent = most * rng.uniform(size=paid.shape)
    later = self._asked(log.steps, True, spent + paid, time + 1, horizon - 1)
    # A log may lack where its last step led, but not what that step cost.
    episodes = log.episodes
    is_whole = (log.terminated | episodes.has_final_observation)[episode]
    is_cut = ~is_whole & (time + 2 == episodes.lengths[episode]) & (horizon == 2)
    last_paid = is_cut[:, None] * self._costs[log.steps + is_cut]
    folds = rng.permutation(len(log.episodes.lengths))[episode] % self._members
    return Backup(
      state=self._states(log.states, spent, time, horizon),
      action=log.action_inputs(log.episodes.actions[log.steps]),
      signals=paid + last_paid,
      discount=1.0 * (horizon > 1) * ~is_cut * ~log.terminates(log.steps),
      next_state=later[0],
      next_actions=later[1].reshape(count, 1, -1),
      weights=1.0 * (folds[:, None] != np.arange(self._members)),
    )
