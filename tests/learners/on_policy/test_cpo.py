"""CPO on one batch, with the mistakes of other implementations as tests."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree

from acmelike import learners
from acmelike.core import Mean, batching
from acmelike.environments import CartPole, PointCircle, make_environment
from acmelike.errors import UsageError
from acmelike.learners.common import trajectories
from acmelike.learners.common.constraints import Measurement
from acmelike.learners.on_policy import feedback
from acmelike.networks import MLPTorso
from tests import fakes

KEY = jax.random.key(0)
POLICY = fakes.make_policy(
  PointCircle(), torso=functools.partial(MLPTorso, (8,)), normalize_observations=True
)


def make(cost_limit, **options):
  learner = learners.CPOLearner(
    POLICY, num_updates=10, cost_limit=cost_limit, **options
  )
  return learner, jax.jit(learner.step)


@functools.cache
def start():
  learner, step = make(10.0, margin_rate=0.05)
  state = jax.jit(learner.init)(KEY)
  return step, state, fakes.collect(POLICY, state.policy, num_envs=32)


def value(metric):
  return float(metric.total / metric.count if isinstance(metric, Mean) else metric)


def with_episodes(sample, last, cost, length):
  """The sample, with episodes that end only at those steps of its first sequence."""
  data, zeros = sample.data, jnp.zeros_like(sample.data.reward)
  episode = data.episode._replace(
    cost=(zeros + 999).at[0, last].set(cost),
    length=(zeros + 7).at[0, last].set(length).astype(int),
  )
  ends = zeros.at[0, last].set(1).astype(bool)
  return sample._replace(data=data._replace(last=ends, episode=episode))


def test_the_constraint_is_the_excess_of_finished_episodes_for_each_decision():
  step, state, sample = start()
  sample = with_episodes(
    sample, jnp.array([3, 30]), jnp.array([2, 4]), jnp.array([4, 27])
  )
  assert value(step(state, sample, KEY)[1]['constraint']) == pytest.approx(-7 / 15.5)


def test_action_repeat_sums_costs_and_counts_decisions():
  """35 against a limit of 25, over 1,000 simulator steps repeated twice: c = 0.02."""
  environment = make_environment(
    PointCircle(horizon=1000), action_repeat=2, cost_fn=lambda *_: 0.035
  )
  sample = fakes.collect(POLICY, start()[1].policy, environment, num_envs=1, length=600)
  metrics = make(25.0)[1](start()[1], sample, KEY)[1]
  assert value(metrics['constraint']) == pytest.approx(0.02, rel=1e-3)


def test_the_margin_integrates_the_excess_first_and_never_goes_negative():
  step, state, sample = start()
  state, metrics, _ = step(state, with_episodes(sample, 5, 12, 1000), KEY)
  assert state.feedback.margin == pytest.approx(0.1)
  assert value(metrics['constraint']) == pytest.approx((2 + 0.1) / 1000)
  assert step(state, with_episodes(sample, 5, 0, 10), KEY)[0].feedback.margin == 0


def test_the_margin_does_not_wind_up():
  step, state, sample = start()
  after, metrics, _ = step(state, with_episodes(sample, 5, 4000, 10), KEY)
  assert (value(metrics['case_0']), after.feedback.margin) == (1, 0)
  margin = 0.0
  for excess in np.random.default_rng(0).pareto(0.5, 200):
    before, margin = margin, feedback.next_margin(margin, excess, aim=10, rate=0.05)
    assert margin <= min(before + 0.5001, 10)
  for _ in range(20):
    margin = feedback.next_margin(margin, -10.0, aim=10, rate=0.05)
  assert margin == 0


def test_a_small_step_answers_a_part_of_a_noisy_excess():
  state = feedback.Feedback.initial(1)._replace(reach=jnp.ones(1))
  found = Measurement(
    None, cost=14.0, aim=10.0, error=3.0, has_ended=True, length=100.0
  )
  assert state.measured(found, 0.0, caution=1.0)[1] == pytest.approx(4 / 4 / 100)


def priced(state, cost, recent, error=0.0):
  found = Measurement(None, cost, 10.0, error, jnp.bool_(True), 100.0)
  state, [price] = state.priced(found, jnp.full(1, recent))
  return state, float(price)


def test_a_cost_that_stays_over_its_aim_is_priced_until_it_falls():
  state, prices = feedback.Feedback.initial(1), []
  for cost in [20.0] * 100 + [5.0] * 100:
    state, price = priced(state, cost, cost)
    prices.append(price)
  expected = np.expm1(0.1 * 0.5 + 2 * 0.5), 100 * np.e - 1, 0
  assert (prices[0], max(prices), prices[-1]) == pytest.approx(expected, rel=1e-4)
  assert state.boost == 1


def test_the_price_does_not_wind_up_in_recovery_and_answers_noise_less():
  state = feedback.Feedback.initial(1)
  assert priced(state, 500.0, recent=800.0)[0].boost == 1
  noisy = priced(state, 15.0, 10.0, error=5.0)[1]
  assert np.log1p(noisy) == pytest.approx(0.1 * 0.5 + 0.5, rel=1e-4)


@pytest.mark.parametrize('pays_price', [True, False])
def test_the_price_can_be_left_out_as_in_the_paper(pays_price):
  _, state, sample = start()
  step = start()[0] if pays_price else make(10.0, pays_price=False)[1]
  metrics = step(state, with_episodes(sample, 5, 15, 10), KEY)[1]
  assert (metrics['price'] > 0) == pays_price


def test_headroom_lowers_the_aim():
  _, state, sample = start()
  metrics = make(10.0, headroom=0.2)[1](state, with_episodes(sample, 5, 30, 10), KEY)[1]
  assert value(metrics['constraint']) == pytest.approx((30 - 8) / 10)


def test_with_no_finished_episode_the_policy_steps_by_the_predicted_cost():
  step, state, sample = start()
  nothing = jnp.array([], int)
  unfinished = with_episodes(sample, nothing, nothing, nothing)
  after, metrics, _ = step(state, unfinished, KEY)
  assert metrics['kl'] > 0
  assert value(metrics['constraint']) == pytest.approx((999 - 10) / 7)

  after, metrics, _ = step(state, with_episodes(sample, 5, 2000, 100), KEY)
  predicted = 2000 + 100 * float(metrics['cost_surrogate'])
  assert predicted < 2000
  metrics = step(after._replace(policy=state.policy), unfinished, KEY)[1]
  assert value(metrics['constraint']) == pytest.approx((predicted - 10) / 100)


def test_products_in_the_trust_region_have_full_precision():
  _, state, sample = start()
  batch = trajectories.make_batch(POLICY, state.policy, sample.data)
  x = batch.flat.reward

  def step(weights):
    return learners.TrustRegion().step(
      POLICY, weights, batch, KEY, advantages=x, cost_advantages=x, c=x[0]
    )

  lines = jax.jit(step).lower(state.policy.weights).as_text().splitlines()
  products = [line for line in lines if 'dot_general' in line]
  assert products and all('HIGHEST' in line for line in products)


def test_an_excess_with_no_gradient_takes_no_step_and_warns():
  step, state, sample = start()
  sample = with_episodes(sample, 5, 30, 10)
  sample = sample._replace(data=sample.data._replace(cost=0 * sample.data.cost))
  after, metrics, _ = step(state, sample, KEY)
  fakes.assert_identical(after.policy.weights, state.policy.weights)
  assert (
    metrics['warning/the_cost_is_over_its_limit_and_no_step_can_lower_it'].count == 1
  )


def test_the_unit_of_cost_does_not_change_the_step():
  _, state, sample = start()
  # Reward for what costs, so that the constraint binds.
  sample = sample._replace(
    data=sample.data._replace(reward=sample.data.reward + sample.data.cost)
  )
  limit = float(sample.data.episode.cost[sample.data.last].mean()) - 0.1

  def second_step(scale):  # The second, so that the cost critic has values too.
    step, data = make(scale * limit)[1], sample.data
    episode = data.episode._replace(cost=scale * data.episode.cost)
    scaled = sample._replace(
      data=data._replace(cost=scale * data.cost, episode=episode)
    )
    fitted = step(state, scaled, KEY)[0]._replace(policy=state.policy)
    after, metrics, _ = step(fitted, scaled, KEY)
    assert value(metrics['case_1']) == 1
    assert value(metrics['cost_multiplier']) > 0
    return ravel_pytree(after.policy.weights)[0] - ravel_pytree(state.policy.weights)[0]

  np.testing.assert_allclose(second_step(10), second_step(1), atol=1e-4)


def test_each_gradient_follows_only_its_own_discount():
  _, state, sample = start()

  def gradients(discount, cost_discount):
    seen = []

    def spy(problem):
      seen.extend([problem.g, problem.b])
      return learners.Proposal(problem.g, jnp.int32(4))

    learner, _ = make(
      10.0,
      pays_price=False,  # Which adds the cost's gradient to the objective's.
      trust_region=learners.TrustRegion(step_solver=spy),
      critic=learners.Critic(advantage_estimator=learners.GAE(discount)),
      cost_critic=learners.Critic(advantage_estimator=learners.GAE(cost_discount)),
    )
    return jax.jit(lambda: (learner.step(state, sample, KEY), seen)[1])()

  (g, b), (g_other, b_same) = gradients(0.99, 0.99), gradients(0.5, 0.99)
  g_same, b_other = gradients(0.99, 0.5)
  np.testing.assert_allclose([g, b], [g_same, b_same], atol=1e-6)
  assert np.abs(g - g_other).max() > 1e-3
  assert np.abs(b - b_other).max() > 1e-3


def test_the_ratio_is_one_before_each_update_and_a_stale_batch_is_noticed():
  step, state, stale = start()
  state = step(state, stale, KEY)[0]  # Now the normaliser has statistics.
  fresh = fakes.collect(POLICY, state.policy, num_envs=32)
  assert np.abs(fresh.data.extras['sample']).max() > 1, 'Some actions must be clipped.'
  batch = trajectories.make_batch(POLICY, state.policy, fresh.data)
  pi = POLICY.apply(state.policy.weights, batch.features)
  extras = batch.flat.extras
  np.testing.assert_allclose(
    pi.log_prob(extras['sample']), extras['log_prob'], atol=1e-5
  )
  warning = 'warning/the_batch_is_not_from_the_current_policy'
  _, metrics, _ = step(state, fresh, KEY)
  assert metrics[warning].count == 0
  assert 0 < metrics['kl'] <= 0.01
  assert step(state, stale, KEY)[1][warning].count == 1


def test_far_from_its_limit_cpo_takes_the_step_of_trpo():
  _, state, sample = start()
  trpo = learners.TRPOLearner(POLICY, num_updates=10)
  trpo_state = trpo.init(KEY)._replace(policy=state.policy)
  expected = jax.jit(trpo.step)(trpo_state, sample, KEY)[0].policy
  after, metrics, _ = make(1000.0)[1](state, sample, KEY)
  assert value(metrics['case_3']) == 1
  assert metrics['step_fraction'] > 0
  np.testing.assert_allclose(
    ravel_pytree(after.policy)[0], ravel_pytree(expected)[0], atol=1e-5
  )


@pytest.mark.parametrize('learner', [learners.CPOLearner, learners.LagrangianLearner])
def test_a_task_without_costs_is_refused(learner):
  with pytest.raises(UsageError, match='needs an environment with costs'):
    learner(fakes.make_policy(CartPole()), num_updates=1, cost_limit=1.0)


def test_a_batch_taken_in_uneven_chunks_gives_the_same_step(monkeypatch):
  step, state, sample = start()
  state = step(state, sample, KEY)[0]._replace(policy=state.policy)  # Values, not 0.
  whole = step(state, sample, KEY)
  monkeypatch.setattr(batching, '_MOST_WHOLE', 100)
  monkeypatch.setattr(batching, '_CHUNK_SIZE', 190)
  chunked = make(10.0, margin_rate=0.05)[1](state, sample, KEY)
  assert whole[1]['step_fraction'] > 0
  jax.tree.map(
    functools.partial(np.testing.assert_allclose, rtol=1e-3, atol=1e-4), chunked, whole
  )


def test_a_large_batch_keeps_no_layer_for_every_step():
  if jax.default_backend() != 'cpu':
    pytest.skip('Accelerators take a batch whole.')
  policy = fakes.make_policy(PointCircle(), torso=functools.partial(MLPTorso, (256,)))
  critic = learners.Critic(num_minibatches=200)
  learner = learners.CPOLearner(policy, 1, 5.0, critic=critic, cost_critic=critic)
  state = jax.eval_shape(learner.init, KEY)
  sample = jax.eval_shape(
    lambda x: fakes.collect(policy, x, num_envs=500, length=1000), state.policy
  )
  program = jax.jit(learner.step).lower(state, sample, KEY).compile()
  assert program.memory_analysis().temp_size_in_bytes < 500_000 * 256 * 4 / 2
