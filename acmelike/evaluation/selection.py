"""Keeps the best of a run's policies that hold its cost limits."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from acmelike.core import EpisodeTotals, Tree, costs
from acmelike.core.costs import Limits
from acmelike.evaluation import intervals
from acmelike.evaluation.protocols import Size, whole
from acmelike.evaluation.safe_policy import SafePolicySelector, measures
from acmelike.runs import arrays
from acmelike.runs.handover import safety
from acmelike.runs.run_directory import SAFE_POLICY, UNCONFIRMED_POLICY
from acmelike.runs.run_state import RunState


class Candidate(NamedTuple):
  """A policy, and its evaluation."""

  params: Tree
  found: dict[str, Any]  # Its measures, 'steps', 'updates' and 'sample_actions'.
  cost: Tree | None = None  # Of each episode. An earlier evaluation's are not kept.


def keep_if_best(run_state: RunState, policy: Candidate, limits: Limits) -> None:
  """Keeps it, if it is the best of its kind."""
  safe, other, found = run_state.safe_policy, run_state.unconfirmed_policy, policy.found
  verdict = safety(found, limits)
  if verdict == 'confirmed' and (not safe or found['return'] > safe['return']):
    run_state.safe_policy = found
    run_state.kept[SAFE_POLICY] = arrays.to_arrays(policy.params)
  elif verdict == 'unconfirmed' and (
    not other or _rank(found, limits) > _rank(other, limits)
  ):
    run_state.unconfirmed_policy = found
    run_state.kept[UNCONFIRMED_POLICY] = arrays.to_arrays(policy.params)


def record_cost(run_state: RunState, cost: Tree, limits: Limits | None) -> None:
  """Notes that an episode can cost so much, which may undo the safe policy's test."""
  before = costs.by_suffix(run_state.largest_cost)
  most = [max(before.get(k, 0.0), float(x)) for k, x in costs.by_suffix(cost).items()]
  largest = run_state.largest_cost = costs.unstack(most, cost)
  if (safe := run_state.safe_policy) is None or limits is None:
    return
  if (assumed := safe.get('max_episode_cost')) is not None:
    # The most weight that the test could have given to episodes that it did not see.
    unseen = np.repeat([0.0, 1.0], [safe['episodes'], safe.get('dropped_episodes', 0)])
    weight = intervals.upper_bound(unseen, safe['error_rate'], 1) / (limits.risk or 1)
    name = f'{limits.statistic}_bound'
    safe[name] = jax.tree.map(
      lambda bound, x, y: bound + weight * max(x - y, 0), safe[name], largest, assumed
    )
    safe['max_episode_cost'] = jax.tree.map(max, largest, assumed)
  if safety(safe, limits) != 'confirmed':
    run_state.safe_policy = None
    keep_if_best(run_state, Candidate(run_state.kept.pop(SAFE_POLICY), safe), limits)


def in_order(
  candidates: Sequence[Candidate], limits: Limits, first_return: float
) -> list[Candidate]:
  """Those that may be within the limits, from the best.

  An earlier policy was kept for a return that is partly luck, so it must beat the last
  by two standard errors. A plant prefers a steady controller, so the mode is as good
  unless it earns less by two standard errors, and by 2% of what training has gained.
  """
  latest = max(x.found['updates'] for x in candidates)

  def worth(policy: Candidate) -> float:
    found = policy.found
    luck, gained = 2 * found.get('return_error', 0), abs(found['return'] - first_return)
    steadiness = 0 if found['sample_actions'] else max(luck, 0.02 * gained)
    return found['return'] + steadiness - luck * (found['updates'] < latest)

  possible = [x for x in candidates if _is_within(x.found, limits, errors=-2)]
  return sorted(possible, key=worth, reverse=True)


def conclude(
  run_state: RunState,
  candidates: Sequence[Candidate],
  limits: Limits,
  selector: SafePolicySelector | None,
  size_of: Callable[[float], Size],
  play: Callable[[Candidate, int, Size], EpisodeTotals],
) -> None:
  """Tests the candidates in their order until one passes, and keeps what is best.

  Args:
    run_state: its unconfirmed policy must be among the candidates.
    candidates: from the best.
    limits: to hold.
    selector: None makes no test.
    size_of: a test that takes this fraction of the steps that are left.
    play: runs the test of that number.
  """
  safe, waiting = run_state.safe_policy, list(candidates)
  if selector:

    def certificate(
      fresh: Tree, seen: dict[str, Any], dropped: int = 0
    ) -> dict[str, Any]:
      number, largest = run_state.safety_tests + 1, run_state.largest_cost
      return selector.certificate(
        fresh, seen, limits, number=number, largest_cost=largest, dropped=dropped
      )

    def may_pass(policy: Candidate) -> bool:
      count, is_free = size_of(1).episodes, size_of(0.5) == size_of(1)
      if count < 2 or is_free:  # A test then takes no episodes from the next.
        return True
      cost = policy.found['cost'] if policy.cost is None else policy.cost
      alike = jax.tree.map(lambda x: np.resize(x, count), cost)
      return limits.are_held(certificate(alike, policy.found), '_bound')

    better = [
      i for i, x in enumerate(waiting) if not safe or x.found['return'] > safe['return']
    ]
    fractions = {i: 0.75 for i in better if may_pass(waiting[i])}
    # The best is measured well even if it cannot pass: it may be given unconfirmed.
    fractions = {**dict.fromkeys(better[:1], 0.3), **fractions}
    for i, fraction in fractions.items():
      policy, size = waiting[i], size_of(1 if i == max(fractions) else fraction)
      if size.episodes < (2 if selector.episodes else policy.found['episodes']):
        break
      fresh = play(policy, run_state.safety_tests + 1, size)
      if fresh.dropped is not None:  # What those had cost by then was real.
        record_cost(run_state, jax.tree.map(max, fresh.cost), limits)
      if not len(whole(fresh).reward):
        break
      found = {k: policy.found[k] for k in ('steps', 'updates', 'sample_actions')}
      found |= measures(fresh, limits)
      if len(fresh.reward) == size.episodes:
        dropped = found.get('dropped_episodes', 0)
        found |= certificate(whole(fresh).cost, policy.found, dropped)
      run_state.safety_tests, run_state.last_test = run_state.safety_tests + 1, found
      record_cost(run_state, found['largest_cost'], limits)
      waiting[i] = policy._replace(found=found)
      if safety(found, limits) == 'confirmed':
        break
  run_state.unconfirmed_policy = None
  run_state.kept.pop(UNCONFIRMED_POLICY, None)
  verdicts = [(safety(x.found, limits), x) for x in waiting]
  unconfirmed = [x for verdict, x in verdicts if verdict == 'unconfirmed']
  best = max(unconfirmed, key=lambda x: _rank(x.found, limits)[0], default=None)
  for policy in [x for verdict, x in verdicts if verdict == 'confirmed' or x is best]:
    keep_if_best(run_state, policy, limits)


def _rank(found: dict[str, Any], limits: Limits) -> tuple[bool, float]:
  """By return alone, the best would tend to be one that is over the limit and was
  lucky. So those within it by two standard errors come first."""
  return _is_within(found, limits, errors=2), found['return']


def _is_within(found: dict[str, Any], limits: Limits, errors: float) -> bool:
  """With so many standard errors added to what is limited."""
  name = limits.statistic
  moved = jax.tree.map(lambda x, y: x + errors * y, found[name], found[f'{name}_error'])
  return limits.are_held({name: moved})
