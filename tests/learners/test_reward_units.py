"""No learner depends on the unit of reward, and each estimates means."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree

import acmelike
from acmelike import core, learners, testing
from acmelike.environments import PointCircle
from acmelike.learners.common import trajectories
from acmelike.loop import Loop
from acmelike.maths import Optimizer, RewardScale, linear_decay
from acmelike.networks import PolicyNetwork, ValueNetwork
from acmelike.replay import DatasetTable
from tests import commands, fakes
from tests.learners.off_policy.test_off_policy import CHOICE, CHOSEN
from tests.learners.offline.test_offline import BOX, ITEMS, KEY
from tests.learners.on_policy.test_learning import SMALL

TWINS = learners.TwinCritic(ValueNetwork(SMALL))
WALKER = fakes.make_policy(PointCircle(), torso=SMALL)
CRITIC = learners.Critic(ValueNetwork(SMALL), num_epochs=1)


def sequences():
  return fakes.collect(WALKER, jax.jit(WALKER.init)(jax.random.split(KEY)[0]))


CASES = {
  'dqn': (lambda: learners.DQNLearner(PolicyNetwork(CHOICE, SMALL), 9), lambda: CHOSEN),
  'sac': (
    lambda: learners.SACLearner(
      PolicyNetwork(BOX, SMALL, head='squashed'), 9, critic=TWINS
    ),
    lambda: fakes.as_sample(ITEMS),
  ),
  'td3_bc': (
    lambda: learners.TD3BCLearner(PolicyNetwork(BOX, SMALL), 9, critic=TWINS),
    lambda: fakes.as_sample(ITEMS),
  ),
  'a2c': (lambda: learners.A2CLearner(WALKER, 9), sequences),
  'ppo': (lambda: learners.PPOLearner(WALKER, 9, normalize_rewards=True), sequences),
  'trpo': (lambda: learners.TRPOLearner(WALKER, 9, critic=CRITIC), sequences),
}


@pytest.mark.parametrize('name', CASES)
def test_updates_are_the_same_in_any_unit_and_values_are_logged_in_it(name):
  learner, sample = (make() for make in CASES[name])
  first, step = jax.jit(learner.init)(KEY), jax.jit(learner.step)

  def learn(scale):
    data = sample.data._replace(reward=scale * sample.data.reward)
    if isinstance(data, core.Step):
      totals = data.episode._replace(reward=scale * data.episode.reward)
      data = data._replace(episode=totals)
    state = first
    for _ in range(4):
      state, metrics, _ = step(state, sample._replace(data=data), KEY)
    value = metrics['value' if 'value' in metrics else 'q']
    return ravel_pytree(learner.params(state))[0], float(value) / scale

  params, value = learn(1.0)
  assert np.abs(params - ravel_pytree(learner.params(first))[0]).max() > 1e-4
  for scale in (2.0**-20, 2.0**20):  # Powers of two, so that rounding is the same too.
    scaled_params, scaled_value = learn(scale)
    np.testing.assert_allclose(scaled_params, params, atol=1e-6)
    assert scaled_value == pytest.approx(value, rel=1e-4)


def test_the_scale_is_the_rms_of_the_rewards_that_are_not_zero():
  rng, scale = np.random.default_rng(0), RewardScale.empty()
  assert scale.update(jnp.zeros(3)).unit == 1
  rewards = rng.normal(0, 50, (20, 8)) * (rng.random((20, 8)) < 0.2)
  scale = functools.reduce(RewardScale.update, rewards, scale)
  assert scale.unit == pytest.approx(np.sqrt(np.mean(rewards[rewards != 0] ** 2)), 1e-5)


@pytest.mark.usefixtures('optimized')
def test_dqn_prefers_a_lottery_with_the_higher_mean():
  actions, zeros = np.arange(2000, dtype=np.int32) % 2, np.zeros(2000, np.float32)
  rewards = np.float32(np.where(actions, 100 * (np.arange(2000) % 20 < 6), 10))
  states = np.zeros((2000, 3), np.float32)
  policy = PolicyNetwork(CHOICE, SMALL)
  learner = learners.DQNLearner(
    policy, 2000, optimizer=Optimizer(3e-3, schedule=linear_decay)
  )
  data = core.Transition(states, actions, rewards, zeros, zeros, states)
  loop = Loop(None, DatasetTable(data, 64), learner)
  state = loop.report(loop.run(loop.init(KEY), 1900))[0]
  _, metrics = loop.report(loop.run(state, 100))
  assert metrics['learner/value'] == pytest.approx(30, rel=0.05)


def test_ppo_does_not_clip_a_rare_large_reward():
  learner, data = CASES['ppo'][0](), sequences().data
  reward = jnp.zeros_like(data.reward).at[0, 0].set(1000)
  ends = {'last': reward > -1, 'discount': 0 * reward}
  totals = core.EpisodeTotals(reward, 0 * reward, jnp.ones_like(data.episode.length))
  data, state = data._replace(reward=reward, episode=totals, **ends), learner.init(KEY)
  batch = trajectories.make_batch(WALKER, state.policy, data)
  targets = jax.jit(learner.estimate)(state, batch)[1].targets
  assert targets.max() == pytest.approx(1000 / float(reward.std()), rel=1e-3)


@acmelike.component
class Pension(testing.Treadmill):
  def step(self, state, action, key):
    return (), core.transition(500.0, jnp.ones(1), terminated=True)


@pytest.mark.usefixtures('optimized')
def test_values_from_a_dataset_are_logged_in_its_own_unit(tmp_path):
  bindings = ['ENV=@Pension', 'Dataset.random_steps=200', 'STEPS=600']
  bindings += ['MLPTorso.hidden_sizes=()', 'Optimizer.learning_rate=0.02']
  bindings += ['Evaluator.episodes=1', 'Evaluator.every=1e6', 'Experiment.loggers=[]']
  acmelike.train('iql', [*bindings, 'Experiment.report_every=100'], run_dir=tmp_path)
  last = commands.rows(tmp_path)[-1]
  assert [last['learner/q'], last['validation/q']] == pytest.approx([500] * 2, rel=0.02)
