"""Learners see discounts, lives and clipped rewards; reports see what the game paid."""

import types

import dm_env
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from dm_env import specs

from acmelike import core
from acmelike.actors import RandomActor
from acmelike.adders import NStepAdder, SequenceAdder
from acmelike.datasets import items as dataset_items
from acmelike.datasets import read_episodes
from acmelike.datasets.minari import minari_writer
from acmelike.environments import make_environment
from acmelike.errors import SimulatorError
from acmelike.evaluation.episodes import EpisodeRunner, Evaluator
from acmelike.learners.common import trajectories
from acmelike.learners.on_policy import ppo
from acmelike.sources import EnvironmentSource, record_episodes

pytest.importorskip('gymnasium')

import gymnasium
from gymnasium import wrappers

KEY = jax.random.key(0)
REWARDS, DISCOUNTS = (1.0, 2.0, 4.0, 8.0), (0.5, 0.25, 1.0, 0.0)


class Fading(dm_env.Environment):
  def __init__(self, discounts=DISCOUNTS):
    self.discounts = discounts

  def observation_spec(self):
    return specs.Array((), np.float32)

  def action_spec(self):
    return specs.DiscreteArray(2)

  def reset(self):
    self.t = 0
    return dm_env.restart(0.0)

  def step(self, action):
    t, self.t = self.t, self.t + 1
    make = dm_env.truncation if self.t == 4 else dm_env.transition
    return make(REWARDS[t], self.t, self.discounts[t])


class PureFading:
  observation_spec, action_spec = Fading.observation_spec, Fading.action_spec

  def cost_spec(self):
    return None

  def reset(self, key):
    return jnp.int32(0), core.restart(jnp.float32(0))

  def step(self, t, action, key):
    reward, discount = jnp.array([REWARDS, DISCOUNTS])[:, t]
    return t + 1, core.transition(reward, t + 1.0, terminated=t == 3, discount=discount)


class Arcade(gymnasium.Env):
  """Three lives of two steps, each of which pays 10."""

  observation_space = gymnasium.spaces.Box(0, 9, (1,), np.float32)
  action_space = gymnasium.spaces.Discrete(2)

  def __init__(self):
    self.ale = types.SimpleNamespace(
      lives=lambda: 3 - self.t // 2, getScreenGrayscale=lambda _: None
    )

  def reset(self, *, seed=None, options=None):
    self.t = 0
    return np.zeros(1, np.float32), {}

  def step(self, action):
    self.t += 1
    return np.float32([self.t]), 10.0, self.t == 6, False, {}


class Lives(gymnasium.Wrapper):
  """Terminates at each life. Unless it `restarts`, its reset lets the game go on."""

  def __init__(self, environment, restarts=False):
    super().__init__(environment)
    self.restarts, self.is_over = restarts, True

  def reset(self, **options):
    if self.is_over or self.restarts:
      return self.env.reset(**options)
    return np.float32([self.unwrapped.t]), {}

  def step(self, action):
    observation, reward, self.is_over, truncated, info = self.env.step(action)
    return observation, reward, self.unwrapped.t % 2 == 0, truncated, info


class Preprocessing(wrappers.AtariPreprocessing):
  """Its own `step` and `reset`, without the pictures, which need OpenCV."""

  def __init__(self, environment):
    gymnasium.Wrapper.__init__(self, environment)
    self.terminal_on_life_loss, self.frame_skip, self.noop_max = True, 1, 0
    self.grayscale_obs, self.obs_buffer = True, [np.zeros(1)] * 2

  def _get_obs(self):
    return np.float32([self.unwrapped.t])


def actor_for(environment):
  return RandomActor(core.make_environment_spec(environment))


def produce(environment, adder, calls=1):
  """The last call's items, and its mean return and length."""
  source = EnvironmentSource(environment, actor_for(environment), adder)
  state = source.init(KEY, ())
  try:
    for _ in range(calls):
      state, items, metrics = source.produce(state, (), KEY)
  finally:
    source.close()
  return items.data, [float(np.divide(*metrics[x])) for x in ('return', 'length')]


def evaluate(environment):
  runner = EpisodeRunner(Evaluator(episodes=1), environment, actor_for(environment))
  totals = runner.play((), KEY)
  return [totals.reward.item(), totals.length.item()]


@pytest.mark.parametrize('task', [Fading, PureFading])
@pytest.mark.parametrize('repeats', [1, 2])
def test_discounts_reach_the_learner_and_not_the_report(task, repeats):
  environment, length = make_environment(task, action_repeat=repeats), 4 // repeats
  items, reported = produce(environment, NStepAdder(length, 1.0, period=length))
  assert items.reward[-1] == 1 + 0.5 * (2 + 0.25 * (4 + 8))
  assert reported == [15, length]


def test_ppo_scales_by_discounted_returns_and_a_limit_binds_plain_costs():
  steps, _ = produce(make_environment(PureFading), SequenceAdder(4))
  returns = ppo.returns_so_far(jax.tree.map(lambda x: x[0], steps), 1.0)
  assert returns.tolist() == [1, 2.5, 4.625, 12.625]
  batch = trajectories.for_costs(trajectories.TrajectoryBatch(steps, None, None, None))
  assert batch.sequences.discount.tolist() == [[1, 1, 1, 0]]


@pytest.mark.parametrize(
  ('discounts', 'expected'),
  [((None, 0, 1, 0.5), [1, 0, 1, 0.5]), (np.float32([1, 1, 1, 1]), [1, 1, 1, 1])],
)
def test_any_step_may_have_any_discount(start, discounts, expected):
  simulators = start(Fading, kwargs={'discounts': discounts})
  simulators.reset()
  steps = [simulators.step(np.zeros(1))[0] for _ in range(4)]
  assert [x.discount[0] for x in steps] == expected
  assert [x.last()[0] for x in steps] == [False, False, False, True]


@pytest.mark.parametrize('discount', [1.5, -0.1, np.nan])
def test_a_discount_out_of_range_is_refused(discount):
  with pytest.raises(SimulatorError, match='not from 0 to 1'):
    make_environment(Fading, {'discounts': [discount] * 4})


def clipped(environment):
  return wrappers.ClipReward(environment, -1, 1)


@pytest.mark.parametrize('lives', [Lives, Preprocessing])
def test_lives_and_clipping_are_for_the_learner_alone(lives):
  environment = make_environment(lambda: clipped(lives(Arcade())))
  steps, reported = produce(environment, SequenceAdder(4), calls=2)
  assert reported == evaluate(environment) == [60, 6]
  assert steps.reward.tolist() == [[1, 1, 1, 1]]
  assert steps.episode.reward.tolist() == [[5, 6, 1, 2]]
  assert steps.discount.tolist() == [[1, 0, 1, 0]]
  assert steps.last.tolist() == [[False, True, False, False]]


def roll_out(simulators, steps):
  simulators.reset()
  timesteps = [simulators.step(np.zeros(1))[0] for _ in range(steps)]
  return jax.tree.map(lambda *x: np.concatenate(x), *timesteps)


def halved(environment):
  return wrappers.TransformReward(environment, lambda reward: reward / 2)


@pytest.mark.parametrize(
  ('layers', 'raw'),
  [
    ((wrappers.RecordEpisodeStatistics, wrappers.NormalizeReward, clipped), 10),
    ((wrappers.NormalizeReward, wrappers.RecordEpisodeStatistics), 10),
    ((wrappers.RecordEpisodeStatistics, halved), 10),
    ((halved, clipped), 5),
    ((halved,), 5),
  ],
)
def test_which_reward_is_raw(start, layers, raw):
  def factory():
    environment = Arcade()
    for layer in layers:
      environment = layer(environment)
    return environment

  steps, plain = roll_out(start(factory), 6), factory()
  plain.reset()
  assert (steps.reward == np.float32([plain.step(0)[1] for _ in range(6)])).all()
  assert (np.float32(steps.reward + steps.withheld) == raw).all()


def test_a_wrapper_that_restarts_the_game_ends_its_episodes(start):
  steps = roll_out(start(lambda: Lives(Arcade(), restarts=True)), 4)
  assert steps.observation.ravel().tolist() == [1, 2, 1, 2]
  assert steps.last().tolist() == [False, True, False, True]


def test_a_time_limit_starts_a_new_game_despite_lives(start):
  steps = roll_out(start(lambda: Lives(Arcade()), time_limit=3), 6)
  assert steps.observation.ravel().tolist() == [1, 2, 3, 1, 2, 3]


def test_a_recording_has_raw_rewards_and_keeps_the_discounts(tmp_path):
  environment = make_environment(lambda: clipped(Lives(Arcade())))
  data = record_episodes(environment, actor_for(environment), (), KEY, episodes=1)
  assert (data.returns.tolist(), data.terminated.tolist()) == ([60], [True])
  spec = core.make_environment_spec(environment)
  minari_writer.write_minari(data, tmp_path / 'd', spec.observations, spec.actions)
  read = read_episodes(tmp_path / 'd')
  steps = next(dataset_items.step_chunks(read, np.arange(1), read.terminated))
  assert steps.discount[:6].tolist() == [1, 0, 1, 0, 1, 0]


def test_envpool_plays_the_same_game_with_lives_and_clipping(start):
  pytest.importorskip('envpool')

  def one_game(**kwargs):
    simulators = start('envpool:SpaceInvaders-v5', kwargs=kwargs, action_repeat=2)
    simulators.reset()
    steps = [simulators.step(np.ones(1))[0]]
    while not steps[-1].last()[0]:
      steps.append(simulators.step(np.ones(1))[0])
    return jax.tree.map(lambda *x: np.concatenate(x), *steps)

  plain, shaped = one_game(), one_game(reward_clip=True, episodic_life=True)
  np.testing.assert_array_equal(shaped.observation, plain.observation)
  np.testing.assert_array_equal(shaped.reward + shaped.withheld, plain.reward)
  assert 0 < 5 * shaped.reward.sum() <= plain.reward.sum()
  assert ((plain.discount == 0).sum(), (shaped.discount == 0).sum()) == (1, 3)
