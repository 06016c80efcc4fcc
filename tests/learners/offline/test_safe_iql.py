"""The items, weights, actor and feedback of safe IQL, against values by hand."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from acmelike import actors, adders, core, learners, networks
from acmelike.core.costs import Limits
from acmelike.core.spending import Outlook
from acmelike.learners.offline.safe_iql import _with_slack
from acmelike.networks.budget_policy import LogFigures
from tests.learners.wrappers.test_cost_limited import ITEMS, KEY, SPEC, metrics_of

TORSO = functools.partial(networks.MLPTorso, (4,))
POLICY = networks.BudgetPolicy(
  SPEC, network=functools.partial(networks.PolicyNetwork, torso=TORSO)
)
LOGS = LogFigures(jnp.float32(4), jnp.full(1, 2.0), jnp.full(1, 30.0))
LEARNER = learners.SafeIQLLearner(POLICY, 10, 10.0, LOGS, headroom=0.2, beta=2.0)


@pytest.mark.parametrize('period', [1, 3, 12])
def test_an_item_says_what_the_rest_of_its_episode_cost(period):
  """Truncated after 4 steps, terminated after 2, cut by a restart after 2, and more."""
  length = np.r_[1, 2, 3, 4, 1, 2, 1, 2, 1, 2, 3, 4]
  cost, index = np.float32(2 ** np.arange(12)), np.arange(12)
  last = np.isin(index, [3, 5, 11])
  totals = core.EpisodeTotals(cost, cost, length)
  steps = core.Step(
    index, index, cost, cost, 1.0 * (index != 5), last, index, totals, ()
  )
  adder = adders.OutlookAdder(adders.NStepAdder(discount=1.0), full_length=4)
  state, each = adder.init(jax.tree.map(lambda x: x[0], steps)), []
  for begin in range(0, 12, period):
    chunk = jax.tree.map(lambda x, begin=begin: x[begin : begin + period], steps)
    state, items = adder.add(state, chunk)
    each.append(items)
  items, valid = jax.tree.map(lambda *x: np.concatenate(x), *each)
  items = jax.tree.map(lambda x: x[valid], items)
  (seen, outlook), (_, later) = items.observation, items.next_observation
  assert seen.tolist() == list(range(8))
  assert outlook.steps.tolist() == [4, 3, 2, 1, 4, 3, 2, 1]
  assert outlook.cost[:, 0].tolist() == [15, 14, 12, 8, 48, 32, 192, 128]
  assert later.cost[:, 0].tolist() == [14, 12, 8, 0, 32, 0, 128, 0]
  assert items.discount.tolist() == [1, 1, 1, 0, 1, 0, 1, 1]


def test_a_level_is_a_rate_on_a_log_scale():
  budgets, steps_left = np.c_[[-1.0, 6, 3, 99, 6]], np.r_[4, 4, 2, 4, -3]
  expected = np.log([1, 4, 4, 16, 13]) / np.log(16)
  np.testing.assert_allclose(LOGS.levels(budgets, steps_left)[:, 0], expected, 1e-5)


def test_a_tight_budget_weights_its_cost_and_a_loose_one_the_reward():
  scores = np.tile([0.5, -1.0, 0.25], (4, 1))
  levels = np.array([[1, 1], [0, 1], [0.5, 0], [1, 1]])
  scores[3, 0] = 9
  expected = np.minimum(np.exp(2 * np.r_[0.5, 0.125 - 1, 0.125 - 0.5 + 0.25, 9]), 20)
  np.testing.assert_allclose(LEARNER.weights(scores, levels), expected, rtol=1e-5)


def test_no_action_is_imitated_under_a_budget_that_its_episode_broke():
  levels = np.random.default_rng(0).uniform(size=(4000, 1))
  slack = (_with_slack(levels, KEY) - levels) / (1 - levels)
  assert slack.min() > -1e-4 and slack.max() < 1 + 1e-4
  assert (slack < 1e-4).mean() == pytest.approx(0.5, abs=0.03)


def test_the_actor_gives_the_policy_what_is_left_of_what_it_may_spend():
  actor, params = actors.BudgetActor(POLICY, 10.0), LEARNER.params(LEARNER.init(KEY))
  weights = jax.tree.map(lambda x: 30 * x, params.policy.weights)
  params = params._replace(policy=params.policy._replace(weights=weights))
  timestep, noise = (
    core.transition(0, np.ones(1), cost=2),
    actor.draw_noise(KEY, (200,)),
  )
  actions, _, (spent, steps) = jax.vmap(actor.select_action, (None, None, None, 0))(
    params, actor.memory_at([3.0], 2), timestep, noise
  )
  # 8 - 5 in half an episode is the level 0.5, and both inputs are centred there.
  features = POLICY.budgeted.blank_features()._replace(
    continuous=np.float32([[1, 0, 0]])
  )
  expected = POLICY.budgeted.apply(weights, features).sample(0.5 * noise)
  np.testing.assert_array_equal(actions, expected[:, 0])
  assert (spent[0, 0], steps[0]) == (5, 3) and 0 < actions.mean() < 1


def test_costly_episodes_lower_what_the_actor_plans_to_spend():
  state, spendable = LEARNER.init(KEY), []
  for cost, count in ((3.0, 250), (2.25, 250), (1.0, 100), (1.0, 150)):
    state = LEARNER.observe(state, metrics_of(np.full((count, 4), cost), Limits(10.0)))
    spendable.append(float(state.spendable[0]))
  assert spendable == pytest.approx([0.8 - 0.3 * 0.3, 0.71, 0.71, 0.71 + 0.3 * 0.5])


def test_what_it_learns_does_not_depend_on_the_limit():
  outlook = Outlook(np.full(4, 2.0), ITEMS.cost[:, None])
  items = ITEMS._replace(
    observation=(ITEMS.observation, outlook),
    next_observation=(ITEMS.next_observation, outlook),
    reward=np.ones(4, np.float32),
  )
  first, second = (
    jax.jit(x.step)(x.init(KEY), core.Sample(items, None, None), KEY)[0]
    for x in (LEARNER, dataclasses.replace(LEARNER, cost_limit=0.0))
  )
  jax.tree.map(np.testing.assert_array_equal, first, second)
