import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy import stats

from acmelike import learners, maths
from acmelike.environments import PointCircle
from acmelike.learners.common import trajectories
from tests import fakes

KEY = jax.random.key(0)
PLAIN_ASCENT = learners.GradientMultiplier(optimizer=maths.Optimizer(0.1, optax.sgd))


def values(multiplier, costs, limit=25.0):
  def update(state, cost):
    state = multiplier.update(state, cost, limit, 0.0)
    return state, multiplier.value(state)

  return np.array(jax.lax.scan(update, multiplier.init(), jnp.array(costs, float))[1])


def test_first_steps():
  assert values(learners.PIDMultiplier(), [35]) == pytest.approx([0.1685])
  assert values(PLAIN_ASCENT, [35, 20]) == pytest.approx([1.001, 0.501])
  for cost in (26, 500):  # Adam's first step is its learning rate.
    assert values(learners.GradientMultiplier(), [cost]) == pytest.approx(
      [0.036], rel=1e-4
    )


@pytest.mark.parametrize('options', [{}, {'initial_value': 0.5, 'delay': 3}])
def test_pid_equals_its_recurrence(options):
  costs = np.random.default_rng(0).uniform(0, 70, size=60)
  integral, delay = options.get('initial_value', 0.001), options.get('delay', 10)
  excess, smoothed, expected = 0, [0] * delay, []
  for cost in costs:
    integral = max(0, integral + 0.01 * (cost - 25))
    excess = 0.95 * excess + 0.05 * (cost - 25)
    smoothed.append(0.95 * smoothed[-1] + 0.05 * cost)
    rise = max(0, smoothed[-1] - smoothed[-1 - delay])
    expected.append(max(0, 0.1 * excess + integral + 0.01 * rise))
  np.testing.assert_allclose(
    values(learners.PIDMultiplier(**options), costs), expected, atol=1e-5
  )


@pytest.mark.parametrize('multiplier', [PLAIN_ASCENT, learners.PIDMultiplier()])
@pytest.mark.parametrize('safe_updates', [100, 5000])
def test_a_long_safe_spell_builds_up_no_credit(multiplier, safe_updates):
  result = values(multiplier, [24] * safe_updates + [35])
  assert result.min() == 0
  assert result[-2] == 0
  assert result[-1] > 0


def test_ppo_gets_the_mixed_advantage_under_the_updated_multiplier(monkeypatch):
  policy = fakes.make_policy(PointCircle())
  learner = learners.LagrangianLearner(
    policy, 10, cost_limit=1.0, multiplier=PLAIN_ASCENT
  )
  state = jax.jit(learner.init)(KEY)
  sample = fakes.collect(policy, learner.params(state))
  monkeypatch.setattr(
    learners.PPOLearner,
    'improve',
    lambda self, state, batch, rewards, advantages, key: (
      state,
      {'a': advantages, 'r': rewards},
    ),
  )
  step = jax.jit(learner.step)
  _, metrics, _ = step(state, sample, KEY)

  data = sample.data
  mu = 0.001 + 0.1 * float(data.episode.cost[data.last].mean() - 1)
  batch = trajectories.make_batch(policy, learner.params(state), sample.data)
  costs = learner.cost_critic.estimate(state.cost_critic, batch, data.cost).advantages
  mixed = (stats.zscore(metrics['r'].advantages) - mu * (costs - costs.mean())) / (
    1 + mu
  )
  assert metrics['cost_multiplier'] == pytest.approx(mu, rel=1e-5)
  np.testing.assert_allclose(metrics['a'], mixed, atol=1e-4)

  for paid, expected in ((0.5, 0.001), (3.0, 0.201)):  # By the episodes under way.
    episode = data.episode._replace(cost=jnp.full_like(data.cost, paid))
    unfinished = data._replace(last=jnp.zeros_like(data.last), episode=episode)
    metrics = step(state, sample._replace(data=unfinished), KEY)[1]
    assert metrics['cost_multiplier'] == pytest.approx(expected)


@pytest.mark.parametrize('multiplier', [PLAIN_ASCENT, learners.PIDMultiplier()])
def test_a_long_unsafe_spell_builds_up_no_debt(multiplier, monkeypatch):
  monkeypatch.setattr(learners.PPOLearner, 'improve', lambda _, x, *rest: (x, {}))
  policy = fakes.make_policy(PointCircle())
  learner = learners.LagrangianLearner(policy, 10, 60.0, multiplier)
  first = jax.jit(learner.init)(KEY)
  sample, step = fakes.collect(policy, learner.params(first)), jax.jit(learner.step)

  def play(state, costs):
    for cost in costs:
      episode = sample.data.episode._replace(cost=0 * sample.data.cost + cost)
      batch = sample._replace(data=sample.data._replace(episode=episode))
      state = first._replace(multiplier=state.multiplier)
      state, metrics, _ = step(state, batch, KEY)
      yield float(metrics['cost_multiplier'])

  batch = trajectories.make_batch(policy, learner.params(first), sample.data)
  costs = learner.cost_critic.estimate(first.cost_critic, batch, sample.data.cost)
  prices = list(play(first, [4000] * 300 + [0] * 60))
  assert (
    max(prices)
    == prices[299]
    == pytest.approx(20 / float(costs.advantages.std()), 1e-4)
  )
  assert prices[-1] == 0
  wound_up = jax.tree.map(lambda x: x + 294, first.multiplier)
  assert list(play(first._replace(multiplier=wound_up), [0] * 2))[-1] == 0
