import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from acmelike import core, learners, testing
from acmelike.actors import FeedForwardActor
from acmelike.adders import SequenceAdder
from acmelike.environments import make_environment
from acmelike.sources import EnvironmentSource
from tests import fakes

KEY = jax.random.key(0)


class GymnasiumWalk(gymnasium.Env):
  """`testing.LineWalk`, written again."""

  observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (2,), np.float64)
  action_space = gymnasium.spaces.Discrete(2)

  def reset(self, *, seed=None, options=None):
    self.x = self.t = 0
    return np.zeros(2), {}

  def step(self, action):
    self.x, self.t = self.x + (1 if action else -1), self.t + 1
    observation, info = np.array([self.x, self.t], float), {'cost': float(self.x > 0)}
    return observation, float(action), abs(self.x) == 3, self.t == 6, info


class CountingActor(FeedForwardActor):
  """Remembers how many decisions it has made, and reports what it was shown."""

  def initial_memory(self):
    return jnp.int32(0)

  def select_action(self, params, memory, timestep, noise):
    action, _, _ = super().select_action(params, (), timestep, noise)
    return action, {'count': memory, 'timestep': timestep}, memory + 1


@pytest.fixture(params=['pure', 'host'])
def environment(request):
  return (
    testing.LineWalk()
    if request.param == 'pure'
    else make_environment(GymnasiumWalk, num_workers=0)
  )


def test_every_step_is_a_real_transition_with_its_episode_so_far(environment):
  policy = fakes.make_policy(environment)
  params = jax.jit(policy.init)(KEY)
  source = EnvironmentSource(environment, CountingActor(policy), SequenceAdder(20), 3)
  assert isinstance(source, core.Source)
  state, batches, reports = source.init(KEY, params), [], []
  for key in jax.random.split(KEY, 3):
    state, items, metrics = source.produce(state, params, key)
    batches.append(items.data)
    reports.append(metrics)
  source.close()
  shapes = lambda tree: jax.tree.map(lambda x: (x.shape, x.dtype), tree)  # noqa: E731
  assert shapes(source.output_spec(params)) == shapes((items, metrics))

  streams = jax.tree.map(lambda *x: np.concatenate(x, axis=1), *batches)
  endings, returns = set(), []
  for copy in range(3):
    x = t = total_reward = total_cost = reward = 0
    for i in range(60):
      step = jax.tree.map(lambda leaf, at=(copy, i): leaf[at], streams)
      shown = step.extras['timestep']
      assert (step.extras['count'], shown.first(), shown.reward) == (t, t == 0, reward)
      assert list(step.observation) == [x, t]
      x, t, reward = x + 2 * step.action - 1, t + 1, step.action
      total_reward, total_cost = total_reward + reward, total_cost + (x > 0)
      assert list(step.next_observation) == [x, t]
      assert (step.reward, step.cost) == (reward, x > 0)
      assert (step.last, step.discount) == (abs(x) == 3 or t == 6, abs(x) != 3)
      assert step.episode == core.EpisodeTotals(total_reward, total_cost, t)
      if step.last:
        endings.add((t, float(step.discount)))
        returns.append(total_reward)
        x = t = total_reward = total_cost = reward = 0
  assert endings == {(3, 0), (5, 0), (6, 1)}
  summed = jax.tree.map(lambda *x: sum(x), *reports)
  assert summed['return'] == (sum(returns), len(returns))
  assert summed['total_cost'].value == streams.cost.sum()


def test_one_task_written_both_ways_gives_the_same_items_and_updates():
  def train(environment):
    policy = fakes.make_policy(environment, normalize_observations=True)
    loop = fakes.make_loop(
      environment, learners.CPOLearner(policy, 2, cost_limit=1.5), 8, 16
    )
    state = loop.init(KEY)
    first = jax.tree.map(np.array, loop.params(state).weights)
    state, metrics = loop.report(loop.run(state, 2))
    loop.close()
    return first, state, metrics

  first, pure, pure_metrics = train(testing.LineWalk())
  _, host, host_metrics = train(make_environment(GymnasiumWalk, num_workers=0))
  items = [state.table.items for state in (pure, host)]
  fakes.assert_identical(*(x._replace(extras=x.extras['sample']) for x in items))
  close = lambda a, b: np.testing.assert_allclose(a, b, atol=1e-5)  # noqa: E731
  jax.tree.map(close, (items[0].extras, pure.learner), (items[1].extras, host.learner))
  # Conjugate gradients magnify float32's rounding, which varies with the core count.
  solved = 'learner/kl_multiplier'
  assert host_metrics.pop(solved) == pytest.approx(pure_metrics.pop(solved), rel=2e-4)
  assert host_metrics == pytest.approx(pure_metrics, rel=1e-5, abs=1e-5)
  moved = jax.tree.map(
    lambda a, b: np.abs(a - b).max(), first, pure.learner.policy.weights
  )
  assert max(jax.tree.leaves(moved)) > 1e-3
