"""Episodes that restarts drop count in no evaluation, and flatter no certificate."""

import numpy as np
import pytest
from scipy import stats

from acmelike import core
from acmelike.actors import RandomActor
from acmelike.core.costs import Limits
from acmelike.environments import make_environment
from acmelike.evaluation import Evaluator, SafePolicySelector, selection
from acmelike.evaluation.protocols import Size, Subject
from acmelike.evaluation.safe_policy import measures
from acmelike.runs.run_state import RunState

pytest.importorskip('gymnasium')

from tests.environments.host import glitchy


def evaluation(episodes, rate):
  environment = make_environment(
    glitchy.NAME, {'rate': rate}, num_workers=0, max_restarts=9999
  )
  actor = RandomActor(core.make_environment_spec(environment))
  subject = Subject(environment, actor, limits=Limits(4))
  return Evaluator(episodes, sample_actions=True).prepare(subject)


def test_each_dropped_episode_keeps_its_place_and_is_in_no_figure():
  values, episodes = evaluation(400, 0.3).run(())
  assert values['eval/episodes'] + values['eval/dropped_episodes'] == 400
  assert stats.binomtest(values['eval/dropped_episodes'], 400, 0.3).pvalue > 0.01
  assert values['eval/return'] == values['eval/cost'] == glitchy.LENGTH
  assert values['eval/share_over_limit'] == 1
  # One that fails at its first step, and so has none, is among them.
  assert set(episodes.cost[episodes.dropped]) == {0, 1, 2, 3, 4}
  assert (episodes.length[~episodes.dropped] == glitchy.LENGTH).all()


def test_an_evaluation_whose_only_episode_is_dropped_plays_another():
  values, _ = evaluation(1, 0.8).run(())
  assert values['eval/return'] == glitchy.LENGTH and values['eval/dropped_episodes']


def concluded(limits, dropped, most=None, so_far=0.0):
  """A test of 1,000 episodes, of which those that are whole cost at most 2."""
  cost, flags = np.linspace(0, 2, 1000), np.arange(1000) < dropped
  seen = core.EpisodeTotals(cost, cost, 0 * cost + 1)
  fresh = seen._replace(cost=np.where(flags, so_far, cost), dropped=flags)
  found = measures(seen, limits) | {'steps': 9, 'updates': 9, 'sample_actions': True}
  state, selector = RunState(), SafePolicySelector(max_episode_cost=most)
  candidates = [selection.Candidate({}, found)]
  selection.conclude(
    state, candidates, limits, selector, lambda _: Size(1000), lambda *_: fresh
  )
  return state


@pytest.mark.parametrize('limits', [Limits(10), Limits(10, 0.5, 'cvar')])
def test_a_dropped_episode_costs_the_most_that_one_can_or_there_is_no_bound(limits):
  name, share = f'{limits.statistic}_bound', limits.risk or 1
  assert concluded(limits, 0).safe_policy
  unknown = concluded(limits, 1)
  assert not unknown.safe_policy and name not in unknown.last_test
  assert unknown.unconfirmed_policy['dropped_episodes'] == 1
  assert concluded(limits, 20, most=100).safe_policy[name] > 0.02 * 100 / share
  assert not concluded(limits, 100, most=100).safe_policy


@pytest.mark.parametrize(('dropped', 'passes'), [(20, True), (45, False)])
def test_under_a_risk_a_dropped_episode_is_over_the_limit(dropped, passes):
  state = concluded(Limits(10, 0.05), dropped)
  exact = stats.binomtest(dropped, 1000).proportion_ci().high
  assert state.last_test['share_over_limit_bound'] == pytest.approx(exact)
  assert bool(state.safe_policy) == passes


def test_what_a_dropped_episode_had_cost_raises_the_ceiling():
  state = concluded(Limits(10), 20, most=100, so_far=900.0)
  assert not state.safe_policy and state.last_test['max_episode_cost'] == 900


def test_a_costlier_episode_later_raises_the_bound_for_each_that_was_dropped():
  for dropped, stays in (0, True), (20, False):
    state = concluded(Limits(10), dropped, most=100)
    selection.record_cost(state, 500.0, Limits(10))
    assert bool(state.safe_policy) == stays
