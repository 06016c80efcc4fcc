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
PLAIN_ASCENT = learners.GradientMultiplier(
  optimizer=maths.Optimizer(0.1, optax.sgd), penalty=0
)


def values(multiplier, costs, limit=25.0):
  def update(state, cost):
    state = multiplier.update(state, cost, limit, 0.0)
    return state, multiplier.value(state)

  return np.array(jax.lax.scan(update, multiplier.init(), jnp.array(costs, float))[1])


def test_first_steps():
  first = 1.5 * 0.1 + (0.001 + 0.1 * 0.2) + 1.0 * 0.6
  assert values(learners.PIDMultiplier(), [1.2], 1.0) == pytest.approx([first])
  assert values(PLAIN_ASCENT, [35, 20]) == pytest.approx([1.001, 0.501])
  augmented = values(learners.GradientMultiplier(), [1.2], 1.0)
  assert augmented == pytest.approx([0.001 + 0.1 * 0.2 + 1.5 * 0.1])


@pytest.mark.parametrize('options', [{}, {'initial_value': 0.5, 'delay': 10}])
def test_pid_equals_its_recurrence(options):
  costs = np.random.default_rng(0).uniform(0, 2.8, size=60)
  integral, delay = options.get('initial_value', 0.001), options.get('delay', 3)
  excess, smoothed, expected = 0, [0] * delay, []
  for cost in costs:
    integral = max(0, integral + 0.1 * (cost - 1))
    excess = 0.5 * excess + 0.5 * (cost - 1)
    smoothed.append(0.5 * smoothed[-1] + 0.5 * cost)
    rise = max(0, smoothed[-1] - smoothed[-1 - delay])
    expected.append(max(0, 1.5 * excess + integral + rise))
  np.testing.assert_allclose(
    values(learners.PIDMultiplier(**options), costs, 1.0), expected, atol=1e-5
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
  mu = np.expm1(0.001 + 0.1 * float(1 - 1 / data.episode.cost[data.last].mean()))
  batch = trajectories.make_batch(policy, learner.params(state), sample.data)
  costs = learner.cost_critic.estimate(state.cost_critic, batch, data.cost).advantages
  mixed = (stats.zscore(metrics['r'].advantages) - mu * stats.zscore(costs)) / (1 + mu)
  assert metrics['cost_multiplier'] == pytest.approx(mu, rel=1e-5)
  np.testing.assert_allclose(metrics['a'], mixed, atol=1e-4)

  for paid, expected in ((0.5, 0.001), (3.0, 0.201)):  # By the episodes under way.
    episode = data.episode._replace(cost=jnp.full_like(data.cost, paid))
    unfinished = data._replace(last=jnp.zeros_like(data.last), episode=episode)
    metrics = step(state, sample._replace(data=unfinished), KEY)[1]
    assert metrics['cost_multiplier'] == pytest.approx(np.expm1(expected))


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
      state = state._replace(ppo=first.ppo, cost_critic=first.cost_critic)
      state, metrics, _ = step(state, batch, KEY)
      yield float(metrics['cost_multiplier'])

  prices = list(play(first, [4000] * 300 + [0] * 120))
  assert max(prices) == prices[299] == pytest.approx(100)
  assert prices[-1] == 0


def test_no_unit_of_cost_changes_the_multiplier():
  policy = fakes.make_policy(PointCircle())

  def after_two_steps(unit):
    learner = learners.LagrangianLearner(policy, 10, unit, learners.PIDMultiplier())
    state, step = jax.jit(learner.init)(KEY), jax.jit(learner.step)
    data = (sample := fakes.collect(policy, learner.params(state))).data
    episode = data.episode._replace(cost=unit * data.episode.cost)
    sample = sample._replace(data=data._replace(cost=unit * data.cost, episode=episode))
    metrics = step(step(state, sample, KEY)[0], sample, KEY)[1]
    return float(metrics['cost_multiplier']), float(metrics['policy_loss'])

  assert after_two_steps(1e-4) == pytest.approx(after_two_steps(1e4), rel=1e-2)
