import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from acmelike import learners, maths
from acmelike.environments import PointCircle
from acmelike.learners.common import trajectories
from acmelike.learners.on_policy import ppo
from tests import fakes

KEY = jax.random.key(0)
POLICY = fakes.make_policy(PointCircle(), normalize_observations=True)


@functools.cache
def start():
  learner = learners.PPOLearner(POLICY, num_updates=10, normalize_rewards=True)
  state = jax.jit(learner.init)(KEY)
  return learner, state, fakes.collect(POLICY, state.policy)


@pytest.mark.parametrize('value_clip', [None, 0.2])
def test_the_loss_equals_a_loop_over_its_formula(value_clip):
  _, state, sample = start()
  learner = learners.PPOLearner(
    POLICY,
    10,
    entropy_cost=0.1,
    value_cost=0.7,
    value_clip=value_clip,
    clip_epsilon=0.4,
    clip_schedule=maths.linear_decay,
    entropy_schedule=maths.linear_decay,
  )
  batch = trajectories.make_batch(POLICY, state.policy, sample.data)
  noise, advantages, old_values, targets = np.random.default_rng(0).normal(
    size=(4, 320)
  )
  raw_actions, log_probs = (
    batch.flat.extras['sample'],
    batch.flat.extras['log_prob'] + noise / 3,
  )
  rows = ppo.Minibatch(
    batch.features, raw_actions, log_probs, advantages, old_values, targets
  )

  pi = POLICY.apply(state.policy.weights, batch.features)
  normal = stats.norm(np.array(pi.mean), np.exp(pi.log_std))
  ratios = np.exp(normal.logpdf(raw_actions).sum(axis=1) - log_probs)
  values = np.array(learner.value_network.apply(state.critic, batch.features))
  terms = []
  for rho, a, v, old, target in zip(
    ratios, stats.zscore(advantages), values, old_values, targets, strict=True
  ):
    clipped = v if value_clip is None else min(max(v, old - 0.2), old + 0.2)
    error = max((v - target) ** 2, (clipped - target) ** 2)
    terms.append(-min(rho * a, min(max(rho, 0.7), 1.3) * a) + 0.7 * error / 2)
  expected = np.mean(terms) - 0.075 * normal.entropy().sum(axis=1).mean()

  loss, metrics = learner.loss(
    (state.policy.weights, state.critic), rows, progress=0.25
  )
  assert loss == pytest.approx(expected, rel=1e-4)
  assert metrics['clip_fraction'] == pytest.approx(np.mean(np.abs(ratios - 1) > 0.3))


def test_the_first_minibatch_has_ratio_one_after_the_normaliser_has_moved():
  _, state, sample = start()
  learner = learners.PPOLearner(POLICY, 10, num_epochs=1, num_minibatches=1)
  step = jax.jit(learner.step)
  state = step(state, sample, KEY)[0]
  assert step(state, fakes.collect(POLICY, state.policy), KEY)[1]['kl'] < 1e-6
  assert step(state, sample, KEY)[1]['kl'] > 1e-6


def test_returns_so_far_restart_with_episodes_and_carry_into_sequences():
  steps = jax.tree.map(lambda x: x[0, :4], start()[2].data)
  steps = steps._replace(
    reward=jnp.array([2.0, 4, 1, 1]),
    last=jnp.array([False, True, False, False]),
    # Two rewards of 2 came before this sequence: a return of 3.
    episode=steps.episode._replace(
      reward=jnp.array([6.0, 10, 1, 2]), length=jnp.array([3, 4, 1, 2])
    ),
  )
  np.testing.assert_allclose(ppo.returns_so_far(steps, 0.5), [3.5, 5.75, 1, 1.5])


def test_normalised_rewards_have_no_unit():
  learner, state, sample = start()

  def advantages(scale):
    data = sample.data
    episode = data.episode._replace(reward=scale * data.episode.reward)
    scaled = sample._replace(
      data=data._replace(reward=scale * data.reward, episode=episode)
    )
    return learner.estimate(
      state, trajectories.make_batch(POLICY, state.policy, scaled.data)
    )[1].advantages

  np.testing.assert_allclose(advantages(1000.0), advantages(1.0), atol=1e-3)


def test_epochs_stop_at_the_kl_limit_and_the_schedule_reaches_the_weights():
  _, state, sample = start()
  optimizer = maths.Optimizer(1e-2, schedule=maths.linear_decay)
  learner = learners.PPOLearner(
    POLICY, 10, optimizer=optimizer, num_epochs=6, max_kl=1e-4
  )
  step = jax.jit(learner.step)
  assert step(state, sample, KEY)[1]['epochs'] == 1
  after, metrics, _ = step(state._replace(updates=jnp.int32(10)), sample, KEY)
  assert metrics['epochs'] == 6
  fakes.assert_identical(after.policy.weights, state.policy.weights)
  assert learner.learning_rate_at(5) == pytest.approx(5e-3)
