"""What makes a rule's agent serve in any unit of reward, against plain NumPy."""

import dataclasses

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from acmelike.learners.common import trajectories
from acmelike.maths.return_scale import ReturnScale
from acmelike.networks.update_rule import RuleTargets
from tests.rules import (
  KEY,
  RULE,
  random_like,
  random_steps,
  softmax,
  table_agent,
  table_of,
)

B, T = 3, 6


def batch_of(agent, state, steps):
  return trajectories.make_batch(agent.policy, state.policy, steps)


@pytest.mark.parametrize(
  ('reward', 'ends', 'unit'),
  [
    (np.eye(50)[0], 0, 1),  # Rare, so the value is 2.
    (np.ones(50), 0, 50),
    (np.ones(50), 5, 0.5 / (1 - 0.99 * 0.9)),
    (np.full(50, -3.0), 0, 150),
    (np.resize([4.0, -4.0], 50), 0, 4),
    (np.zeros(50), 0, 1),
  ],
)
def test_the_unit_keeps_rewards_within_one_and_values_within_two(reward, ends, unit):
  scale = ReturnScale.empty().update(reward, 1.0 * (np.arange(50) >= ends))
  assert scale.unit == pytest.approx(unit, rel=1e-4)


def test_the_unit_follows_a_policy_that_lasts_longer():
  scale = ReturnScale.empty().update(np.ones(2), np.zeros(2))
  update = jax.jit(ReturnScale.update)
  for _ in range(300):
    scale = update(scale, np.ones(2), np.ones(2))
  assert scale.unit == pytest.approx(50, rel=1e-3)


def test_a_step_with_standard_targets_entropy_and_damping_equals_a_plain_loop():
  rng = np.random.default_rng(0)
  agent = dataclasses.replace(
    table_agent(clip=None), normalize_targets=True, entropy_cost=0.1, damping=8
  )
  state, steps = random_like(rng, lambda x: agent.init(x, 9)), random_steps(rng, B, T)
  state = state._replace(lifetime=np.int32(9))
  targets = RuleTargets(1 + 0.03 * rng.normal(size=(B, T)), rng.normal(size=(B, T, 3)))
  after = jax.jit(lambda x: agent.sgd_step(x, batch_of(agent, x, steps), targets))(
    state
  )

  pi, y = table_of(state.policy.weights), table_of(state.prediction)
  new_pi, new_y, pi_hat = pi.copy(), y.copy(), targets.policy
  pi_hat = (pi_hat - pi_hat.mean()) / np.sqrt(pi_hat.var() + 0.02**2)
  for at in np.ndindex(B, T):
    s, a = steps.observation[at], steps.action[at]
    p, q = softmax(pi[s]), softmax(y[s])
    entropy = -p * (np.log(p) - p @ np.log(p))
    new_pi[s] += 5 * (pi_hat[at] * (np.eye(3)[a] - p) + 0.1 * entropy) / (B * T)
    ratios = np.log(q / softmax(targets.prediction_logits[at]))
    damping = 1 + 8 * np.mean(steps.observation == s)
    new_y[s] -= 4 * 0.5 * q * (ratios - q @ ratios) / (B * T * damping)
  assert_allclose(table_of(after.policy.weights), new_pi, atol=1e-4)
  assert_allclose(table_of(after.prediction), new_y, atol=1e-5)


def updater():
  rng = np.random.default_rng(0)
  agent = dataclasses.replace(table_agent(), normalize_returns=True)
  weights, state = random_like(rng, RULE.init), agent.init(KEY, 9)
  prediction = jax.device_put(random_like(rng, lambda _: state.prediction))
  state = state._replace(prediction=prediction)
  update = jax.jit(lambda x: agent.update(weights, state, batch_of(agent, state, x)))
  return update, random_steps(rng, B, T)


def test_an_update_is_the_same_in_any_unit_of_reward():
  update, steps = updater()
  usual = table_of(update(steps)[0].policy.weights)
  assert np.abs(usual).max() > 1e-2
  for factor in (1e-6, 1e6):
    after, _ = update(steps._replace(reward=factor * steps.reward))
    assert_allclose(table_of(after.policy.weights), usual, atol=1e-5)


@pytest.mark.parametrize('discount', [0.0, 1.0])
def test_the_rule_sees_the_next_state_at_a_time_limit_and_not_at_a_termination(
  discount,
):
  update, steps = updater()
  last = np.zeros((B, T), bool)
  last[0, 2] = True
  steps = steps._replace(last=last, discount=np.where(last, discount, 1))
  other = steps._replace(next_observation=(steps.next_observation + last) % 4)
  changed = update(steps)[1].policy != update(other)[1].policy
  assert np.flatnonzero(changed).tolist() == ([0, 1, 2] if discount else [])
