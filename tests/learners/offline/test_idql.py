"""IDQL, on a task whose data has two good kinds of action and a bad one between."""

import dataclasses
import functools

import jax
import numpy as np
import pytest
from dm_env import specs

from acmelike import core, learners, maths, networks
from acmelike.actors import DiffusionActor, FeedForwardActor
from acmelike.errors import UsageError
from acmelike.learners.common.twin_critic import TwinCritic
from acmelike.loop import Loop
from acmelike.maths import Optimizer
from acmelike.replay import DatasetTable
from tests import fakes
from tests.networks.test_policy import SPECS

KEY = jax.random.key(0)
SPEC = core.EnvironmentSpec(
  specs.Array((1,), np.float32), specs.BoundedArray((1,), np.float32, -1, 1)
)
TORSO = functools.partial(networks.MLPTorso, (32, 32), jax.nn.relu)
VALUE, FAST = networks.ValueNetwork(TORSO), Optimizer(1e-3)


def two_modes(count):
  """Episodes of one step. Actions are near -0.6 or 0.6, and the higher pays more."""
  rng = np.random.default_rng(0)
  actions = rng.choice([-0.6, 0.6], (count, 1)) + rng.normal(0, 0.05, (count, 1))
  states, zeros = rng.normal(size=(count, 1)), np.zeros(count)
  items = core.Transition(states, actions, 0.1 * actions[:, 0], zeros, zeros, states)
  return jax.tree.map(np.float32, items)


def make_learner(dropout=0.0, width=32, **options):
  network = networks.ResidualNoiseNetwork(width, 2, 16, dropout)
  return learners.IDQLLearner(
    networks.DiffusionPolicy(SPEC, network=network, value_network=VALUE),
    3000,
    average_rate=0.01,
    critic=functools.partial(TwinCritic, optimizer=FAST),
    value_optimizer=FAST,
    policy_optimizer=FAST,
    **options,
  )


def train(learner, seeds):
  loop = Loop(None, DatasetTable(two_modes(5000), 128), learner)
  return [loop.params(loop.run(loop.init(jax.random.key(n)), 3000)) for n in seeds]


def actions_of(actor, params, explore=True):
  timesteps = jax.vmap(core.restart)(two_modes(500).observation)
  noise = actor.draw_noise(KEY, (500,)) if explore else None
  select = jax.jit(jax.vmap(actor.select_action, in_axes=(None, None, 0, 0)))
  return np.asarray(select(params, (), timesteps, noise)[0])[:, 0]


def near_a_mode(actions):
  return np.mean(np.abs(np.abs(actions) - 0.6) < 0.2)


@pytest.mark.parametrize(
  'seeds', [(0,), pytest.param((1, 2), marks=pytest.mark.slow)], ids=str
)
def test_idql_keeps_both_modes_and_picks_the_better(optimized, seeds):
  learner = make_learner()
  for params in train(learner, seeds):
    cloned = actions_of(DiffusionActor(learner.policy, 1), params)
    assert near_a_mode(cloned) > 0.6
    assert 0.35 < np.mean(cloned > 0) < 0.65
    assert np.mean(actions_of(DiffusionActor(learner.policy, 16), params) > 0.4) > 0.98
    # The expectile's weights are 0.7 and 0.3.
    implicit = actions_of(DiffusionActor(learner.policy, 16, 'implicit'), params)
    assert 0.1 < np.mean(implicit > 0) - np.mean(cloned > 0) < 0.3


@pytest.mark.slow
def test_gaussian_policies_fall_between_the_modes(optimized):
  policy = networks.PolicyNetwork(SPEC, TORSO, bounded_mean=True)
  critics = {'critic': TwinCritic(VALUE, FAST), 'value_network': VALUE}
  for learner in (
    learners.BCLearner(policy, 3000, optimizer=FAST),
    learners.IQLLearner(policy, 3000, policy_optimizer=FAST, **critics),
  ):
    for params in train(learner, range(3)):
      assert near_a_mode(actions_of(FeedForwardActor(policy), params, False)) == 0


@pytest.fixture(scope='module')
def stepped():
  learner = make_learner(dropout=0.5, width=8)
  state, sample = jax.jit(learner.init)(KEY), fakes.as_sample(two_modes(16))
  return learner, state, sample, jax.jit(learner.step)(state, sample, KEY)[0]


def test_its_critics_take_the_step_that_iqls_take(stepped):
  learner, state, sample, after = stepped
  iql = learners.IQLLearner(
    learner.policy.spaces,
    3000,
    critic=TwinCritic(VALUE, FAST),
    value_network=VALUE,
    value_optimizer=FAST,
  )
  theirs = jax.jit(iql.init)(KEY)._replace(critics=state.critics)
  fakes.assert_identical(
    jax.jit(iql.step)(theirs, sample, KEY)[0].critics, after.critics
  )


def test_actors_get_the_moving_average(stepped):
  learner, state, _, after = stepped
  old, new = state.weights['output']['w'], after.weights['output']['w']
  assert np.abs(new - old).max() > 5e-4
  average = learner.params(after).behaviour.weights['output']['w']
  np.testing.assert_allclose(average, 0.99 * old + 0.01 * new, atol=1e-7)


def test_critics_only_leaves_the_model(stepped):
  _, state, sample, after = stepped
  frozen = jax.jit(make_learner(0.5, 8, critics_only=True).step)(state, sample, KEY)[0]
  fakes.assert_identical(
    (frozen.weights, frozen.average), (state.weights, state.average)
  )
  fakes.assert_identical(frozen.critics, after.critics)


def test_only_training_has_dropout(stepped):
  learner, state, sample, _ = stepped
  both = learner, make_learner(dropout=0.0, width=8)
  held_out = [jax.jit(x.losses)(state, sample.data, KEY) for x in both]
  fakes.assert_identical(*held_out)
  trained = [jax.jit(x.step)(state, sample, KEY)[1]['diffusion_loss'] for x in both]
  assert trained[0] != trained[1]


def test_every_value_loss_can_resample(stepped):
  learner, state, *_ = stepped
  for loss in (maths.QuantileLoss(), maths.ExponentialLoss()):
    policy = dataclasses.replace(learner.policy, value_loss=loss)
    actions = actions_of(DiffusionActor(policy, 4, 'implicit'), learner.params(state))
    assert 0 < np.ptp(actions) <= 2


def test_discrete_and_unbounded_actions_are_refused():
  with pytest.raises(UsageError, match='IDQL needs real-valued actions'):
    networks.DiffusionPolicy(SPECS['masked'])
  with pytest.raises(UsageError, match='finite bounds'):
    networks.DiffusionPolicy(SPEC._replace(actions=specs.Array((2,), np.float32)))
