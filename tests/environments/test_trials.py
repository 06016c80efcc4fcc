"""The trials of one task as an episode."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from dm_env import specs
from scipy import stats

from acmelike import component, core
from acmelike.core.batching import sparse_cond
from acmelike.environments import Bandits, CartPole, Trials
from acmelike.environments.levels import Family
from acmelike.errors import UsageError
from acmelike.evaluation import TaskEvaluator
from acmelike.evaluation.tasks import TaskEvaluation
from acmelike.sources.rollout.rollouts import PureRollout

KEY = jax.random.key(0)


@component
class Naps(Family):
  """A trial pays its level at its end, which comes at random. It shows its layout."""

  has_exact_returns, max_episode_steps, seed = False, 100, 0

  def observation_spec(self):
    return specs.Array((2,), np.float32)

  def action_spec(self):
    return specs.DiscreteArray(2)

  def draw_level(self, key):
    return jax.random.uniform(key)

  def held_out_levels(self, count):
    return 1.0 + np.arange(count, dtype=np.float32)

  def at_level(self, level):
    class Level:
      def reset(self, key):
        seen = jnp.stack([level, jax.random.uniform(key)])
        return seen, core.restart(seen)

      def step(self, state, action, key):
        ends = jax.random.bernoulli(key, 0.3)
        return state, core.transition(ends * level * action, state, terminated=ends)

    return Level()


class Rememberer:
  """Takes action 1 once it has seen a trial end. It shows its memory as its extras."""

  def initial_memory(self):
    return 0.0

  def draw_noise(self, key, batch_shape):
    return ()

  def select_action(self, params, memory, timestep, noise):
    memory += timestep.observation['new_trial']
    return (memory > 1).astype(jnp.int32), memory, memory


def test_memory_and_returns_cross_trials_and_never_tasks():
  rollout = PureRollout(Trials(Naps(), steps=10), Rememberer(), 300, explore=True)
  steps = jax.device_get(rollout.unroll(rollout.init(KEY), (), KEY, 30)[1])
  steps = jax.tree.map(lambda x: x.reshape(3, 10, *x.shape[1:]), steps)
  (level, layout), is_new = (
    np.moveaxis(steps.observation['observation'], -1, 0),
    steps.observation['new_trial'],
  )
  assert (steps.discount == 1).all()  # Not even at its end, which is a time limit.
  assert (steps.last == (np.arange(10) == 9)[:, None]).all()
  assert (level == level[:, :1]).all()
  assert len(np.unique(level)) == 3 * 300
  np.testing.assert_array_equal(layout[:, 1:] != layout[:, :-1], is_new[:, 1:])
  np.testing.assert_array_equal(steps.extras, is_new.cumsum(axis=1))
  assert is_new[:, 1:].mean() == pytest.approx(0.3, abs=0.02)
  # With one key for both, the first layout would be the level.
  assert stats.pearsonr(level[:, 0].ravel(), layout[:, 0].ravel()).pvalue > 0.001


@pytest.mark.parametrize('fraction', [0, 0.1, 1])
def test_sparse_cond_is_a_cond(fraction):
  wanted, x = (
    np.random.default_rng(0).random((3, 50)) < fraction,
    np.arange(150.0).reshape(3, 50),
  )

  def choose(wanted, x):
    return sparse_cond(wanted, lambda x, y: {'x': x * y}, (x, -2.0), {'x': x})['x']

  found = jax.jit(jax.vmap(jax.vmap(choose)))(wanted, x)
  np.testing.assert_array_equal(found, np.where(wanted, -2 * x, x))


def test_the_evaluator_runs_each_held_out_task_once_and_wipes_the_memory():
  evaluator = TaskEvaluator(episodes=1501, trials=3)
  found = (
    TaskEvaluation(evaluator, Trials(Naps(), steps=5), Rememberer(), 0).run(()).values
  )
  by_trial = [found[f'eval/return_trial_{n}'] for n in (1, 2, 3)]
  assert by_trial == [0, 751, 751]
  assert (found['eval/return_median'], found['eval/return_p20']) == (2 * 751, 2 * 301)
  assert found['eval/wiped_return'] == 0
  assert found['eval/length'] == pytest.approx(3 / 0.3, rel=0.05)
  assert found['eval/random_return'] == pytest.approx(1.5 * 751, rel=0.07)


class Thompson:
  def initial_memory(self):
    return jnp.ones((2, 5)), jnp.int32(0)

  def draw_noise(self, key, batch_shape):
    return jax.random.split(key, batch_shape)

  def select_action(self, params, memory, timestep, key):
    counts, arm = memory
    counts = counts.at[timestep.reward.astype(int), arm].add(~timestep.first())
    arm = jax.random.beta(key, counts[1], counts[0]).argmax()
    return arm, (), (counts, arm)


@pytest.mark.slow
def test_on_bandits_thompson_sampling_earns_its_known_return():
  trials = Trials(Bandits(num_arms=5), trials=10)
  found = (
    TaskEvaluation(TaskEvaluator(episodes=8000), trials, Thompson(), 0).run(()).values
  )
  assert found['eval/return'] == pytest.approx(5.83, abs=0.08)
  assert found['eval/random_return'] == pytest.approx(5, abs=0.08)


def test_mistakes_are_named():
  with pytest.raises(UsageError, match='need a family'):
    Trials(CartPole(), steps=5)
  with pytest.raises(UsageError, match=r'Bind Trials\.steps or'):
    Trials(Bandits())


def test_a_discount_within_a_trial_passes_and_a_trials_end_does_not():
  @component
  class FadingNaps(Naps):
    def at_level(self, level):
      task = Naps().at_level(level)
      step = task.step

      def fading(*arguments):
        state, timestep = step(*arguments)
        return state, timestep._replace(discount=timestep.discount / 2)

      task.step = fading
      return task

  rollout = PureRollout(Trials(FadingNaps(), steps=100), Rememberer(), 1, explore=True)
  steps = rollout.unroll(rollout.init(KEY), (), KEY, 30)[1]
  expected = np.where(steps.next_observation['new_trial'], 1, 0.5)
  np.testing.assert_array_equal(steps.discount, expected)
  assert set(expected.flat) == {0.5, 1}
