"""The constraint's parts, against values worked out by hand."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from dm_env import specs

from acmelike import core, learners, maths, networks
from acmelike.core import cost_tally, spending
from acmelike.core.costs import Limits
from acmelike.learners.wrappers.cost_control import CostControl
from tests.learners.common.test_constraints import episodes

KEY = jax.random.key(0)
INTEGRAL = learners.PIDMultiplier(0.0, 0.1, 0.0, initial_value=1.0)


def metrics_of(cost, limits, ends=True):
  """As a source reports one episode in each row of `cost`."""
  steps = episodes(cost)
  steps = steps._replace(last=steps.last & ends)
  lengths = core.Mean((steps.last * steps.episode.length).sum(), steps.last.sum())
  return {'length': lengths, **cost_tally.metrics_of(steps, limits)}


def steered(limits, batches, headroom=0.0, ends=None):
  control = CostControl(limits, INTEGRAL, headroom)
  state, observe = control.init(), jax.jit(control.observe)
  for i, cost in enumerate(batches):
    metrics = metrics_of(cost, limits, ends is None or ends[i])
    state = observe(state, metrics, (i + 1) / 64)
  return control, state


def test_a_source_reports_the_cost_beyond_each_episodes_limit():
  found = metrics_of([[1, 1], [4, 3], [0, 5]], Limits(4.0))
  assert found['train/total_excess_cost'].value == 3 + 1
  assert tuple(found['train/share_over_limit']) == (2, 3)
  assert tuple(found['train/step_cost']) == (14, 6)


@pytest.mark.parametrize('unit', [1e-4, 1.0, 1e4])
def test_a_multiplier_integrates_the_relative_excess_in_any_unit(unit):
  _, state = steered(Limits(3 * unit), [unit * np.ones((2, 4))] * 3)
  assert np.log1p(state.mu[0]) == pytest.approx(1 + 3 * 0.1 * (4 - 3) / 4, rel=1e-4)


def test_it_steers_by_the_whole_episode_however_late_the_cost_comes():
  """Discounted by 0.99, this episode's cost is under a hundredth of the limit."""
  late = np.r_[np.zeros(990), np.full(10, 5.0)][None]
  assert steered(Limits(25.0), [late])[1].mu[0] > np.e - 1


def test_it_need_not_wait_for_parallel_episodes_to_end():
  batches = [np.ones((8, 4)), np.zeros((8, 1)), np.zeros((1, 1))]
  _, state = steered(Limits(4.0), batches, ends=[True, False, False])
  assert state.ticks == 2  # The last batch has less than an episode's steps.
  assert np.log1p(state.mu[0]) == pytest.approx(1 - 0.1)


def test_a_burst_of_cost_counts_in_full():
  burst = [np.zeros((1, 1))] * 9 + [np.full((1, 1), 5.0)]
  _, after = steered(Limits(1.0), [*burst, np.zeros((1, 1))])
  assert np.log1p(after.mu[0]) == pytest.approx(1 + 0.1 * (5 - 11), abs=1e-4)


def test_a_noisy_cost_gets_more_headroom():
  steady, noisy = (
    steered(Limits(1.0), [np.full((1, 1), x) for x in each * 5], None)[1].aim[0]
    for each in ([1.0, 1.0], [0.0, 2.0])
  )
  assert (steady, noisy) == pytest.approx((0.97, 0.7))


def seen_steps(cost, limits):
  steps = episodes(cost)
  blank = jnp.zeros((*steps.cost.shape, 1))
  steps = steps._replace(observation=blank, next_observation=blank)
  return spending.observe_steps(steps, steps.extras['spent'], limits)


def test_a_chance_charges_the_step_that_breaks_the_limit():
  cost, limits = np.float32([[1, 2, 1], [0, 1, 0]]), Limits(2.0, 0.5)
  control, state = steered(limits, [cost])
  charges = control.charges(state, seen_steps(cost, limits))
  np.testing.assert_array_equal(charges[..., 0], [[0, 1, 0], [0, 0, 0]])
  assert state.last[0] == 0.5


def test_cvar_is_measured_and_charged_from_the_best_threshold():
  totals, limits = np.r_[np.full(7, 1.0), 6, 9, 15], Limits(10.0, 0.25, 'cvar')
  cost = np.c_[totals / 2, totals / 2]
  control, state = steered(limits, [cost])
  assert state.last[0] == pytest.approx((15 + 9 + 6 / 2) / 2.5)
  charges = control.charges(state, seen_steps(cost, limits))
  np.testing.assert_allclose(charges.sum((1, 2)), np.maximum(totals - 6, 0) / 0.25)


class Recorder:
  """A learner whose state is the rewards that it last got."""

  def init(self, key):
    return jnp.zeros(6)

  def params(self, state):
    return ()

  def step(self, state, sample, key):
    return sample.data.reward, {}, jnp.abs(sample.data.reward)


@dataclasses.dataclass
class Always:
  action: int

  def initial_memory(self):
    return ()

  def draw_noise(self, key, batch_shape):
    return jnp.zeros(batch_shape)

  def select_action(self, params, memory, timestep, noise):
    return jnp.int32(self.action), (), memory


def test_the_learner_gets_rewards_less_each_standardised_cost():
  reward, heat, wear = (
    np.random.default_rng(0).exponential(size=(3, 6)) * np.c_[[100, 1e-3, 1e3]]
  )
  limits = Limits({'heat': 1, 'wear': 1})
  limited = learners.CostLimited(
    Recorder(), None, Always(0), limits, 10, None, INTEGRAL
  )
  items = core.Transition(0, 0, reward, {'heat': heat, 'wear': wear}, 0, 0)
  sample = core.Sample(items, jnp.arange(6), jnp.ones(6))
  state, metrics, priorities = limited.step(limited.init(KEY), sample, KEY)
  paid = (np.e - 1) * reward.std() * (heat / heat.std() + wear / wear.std())
  np.testing.assert_allclose(state.inner, reward - paid, rtol=1e-4)
  np.testing.assert_allclose(priorities, np.abs(reward - paid), rtol=1e-4)
  assert metrics['learner/cost_multiplier/wear'] == pytest.approx(np.e - 1)


SPEC = core.EnvironmentSpec(
  specs.Array((1,), np.float32), specs.DiscreteArray(2), specs.Array((), np.float32)
)
# An action chooses the next state, and state 1 costs 1,000 whatever is done there.
STATE, ACTION = np.float32([[0], [0], [1], [1]]), np.int32([0, 1, 0, 1])
ITEMS = core.Transition(
  STATE, ACTION, 0, 1000 * STATE[:, 0], np.full(4, 0.5), np.float32(ACTION[:, None])
)


def critic_step(critic, state, action):
  act = lambda *seen: [jnp.full(4, action)] * len(seen)  # noqa: E731
  return critic.step(state, SPEC, act, ITEMS, ITEMS.cost[:, None], 0.0)


def small_critic(**options):
  network = networks.ValueNetwork(functools.partial(networks.MLPTorso, (16,)))
  return learners.CostCritic(
    learners.TwinCritic(network, maths.Optimizer(1e-2), 0.2), **options
  )


@pytest.mark.parametrize(
  ('action', 'expected'), [(0, [0, 500, 0, 500]), (1, [-500, 0, -500, 0])]
)
def test_the_critic_finds_the_advantages_under_the_actors_policy(action, expected):
  critic = small_critic()

  def step(state, _):
    state, advantages, [metrics] = critic_step(critic, state, action)
    return state, (advantages[:, 0], metrics['cost_q'])

  advantages, q = jax.lax.scan(step, critic.init(KEY, SPEC), length=1000)[1]
  np.testing.assert_allclose(advantages[-1], expected, atol=25)
  # V is 0 and 1,000 under action 0, and 1,000 and 2,000 under action 1.
  assert q[-1] == pytest.approx([750, 1250][action], rel=0.03)


def test_the_critic_charges_for_what_its_twins_disagree_on():
  state = small_critic().init(KEY, SPEC)
  policy = networks.PolicyNetwork(SPEC, normalize_observations=True)
  params = policy.update_statistics(policy.init(KEY), STATE)
  inputs = policy.with_raw_actions(policy.features(params, STATE), ACTION[:, None])
  worse = 1000 * small_critic().twins.target_values(state.twins[0], inputs).max(axis=0)
  advantages = critic_step(small_critic(pessimism=1.0), state, 0)[1]
  np.testing.assert_allclose(
    advantages[:, 0], worse - worse[np.r_[0, 0, 2, 2]], atol=0.1
  )
