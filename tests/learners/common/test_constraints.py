import jax
import jax.numpy as jnp
import numpy as np
import pytest

from acmelike import learners, testing
from acmelike.core import EpisodeTotals, Step
from acmelike.core.costs import Limits
from acmelike.learners.common import horizons, trajectories
from acmelike.learners.common.constraints import Constraints
from tests import fakes


def episodes(cost):
  """One episode in each sequence of `cost` [B, T]."""
  cost = np.float32(cost)
  spent, length = cost.cumsum(1), np.ones_like(cost, int).cumsum(1)
  totals = EpisodeTotals(spent, spent, length)
  before = np.c_[0 * spent[:, 0], spent[:, :-1]][..., None]
  last = length == cost.shape[1]
  steps = Step(0, 0, cost, cost, 1, last, 0, totals, {'spent': before})
  return jax.tree.map(jnp.asarray, steps)


def measure(limits, cost, batches=1, progress=0.0, **options):
  constraints = Constraints(limits, num_updates=100, **options)
  state = constraints.init()
  for _ in range(batches):
    state, found = constraints.measure(state, episodes(cost), progress)
  return found


COST = np.random.default_rng(0).exponential(size=(200, 6))
TOTALS = COST.sum(1)


def test_a_chance_charges_the_step_that_breaks_the_limit():
  found = measure(Limits(8.0, risk=0.5), COST, headroom=0.0)
  crossing = (COST.cumsum(1) > 8) & (COST.cumsum(1) - COST <= 8)
  np.testing.assert_array_equal(found.charges[..., 0], crossing)
  assert (found.cost[0], found.aim[0]) == pytest.approx((np.mean(TOTALS > 8), 0.5))


def test_cvar_is_within_its_limit_exactly_when_the_charges_are_within_their_aim():
  found = measure(Limits(20.0, 0.1, 'cvar'), COST, headroom=0.0)
  cvar = np.sort(TOTALS)[-20:].mean()
  assert found.cost[0] - found.aim[0] == pytest.approx(cvar - 20, rel=1e-4)
  assert float(found.charges.sum(1).mean()) == pytest.approx(
    float(found.cost[0]), rel=1e-4
  )


@pytest.mark.parametrize('unit', [1e-4, 1.0, 1e4])
def test_headroom_is_what_a_test_needs_in_any_unit(unit):
  found = measure(Limits(6.5 * unit), unit * COST[:8], batches=3)
  needed = 2.5 * TOTALS[:8].std() / np.sqrt(0.1 * 100 * 8)
  scale = 6.5 / max(6.5, TOTALS[:8].mean())
  assert found.aim[0] / unit == pytest.approx(6.5 - scale * needed, rel=1e-3)


def test_the_aim_for_a_limit_of_zero_falls_to_next_to_nothing():
  first, last = (measure(Limits(0), COST, progress=x).aim[0] for x in (0.0, 1.0))
  assert (first, last) == pytest.approx(TOTALS.mean() * np.r_[0.2, 4e-4], rel=1e-3)


@pytest.mark.parametrize('is_biased', [True, False])
def test_the_horizon_grows_for_a_bias_and_not_for_noise(is_biased):
  policy = fakes.make_policy(testing.LineWalk())
  params, cosines = policy.init(jax.random.key(0)), jnp.zeros(1)
  steps = fakes.collect(policy, params, testing.LineWalk(), num_envs=32).data
  batch = trajectories.make_batch(policy, params, steps)
  lengthen = jax.jit(
    lambda *x: horizons.lengthen(x[0], policy, params.weights, batch, [x[1]])
  )
  rng, zeros, found = np.random.default_rng(0), 0 * batch.flat.reward, []
  for _ in range(100):
    missed = rng.normal(size=zeros.shape) + is_biased * batch.flat.action
    estimates = trajectories.Estimates(zeros, zeros, missed, missed)
    cosines, [added], [advantages] = lengthen(cosines, estimates)
    found.append(added)
    np.testing.assert_allclose(advantages, added * missed, atol=1e-5)
  assert np.mean(found[20:]) > 0.9 if is_biased else np.mean(found) < 0.25


def test_targets_have_their_own_lambda_and_may_ignore_the_last_state():
  steps = episodes([[1, 2, 4]])._replace(discount=jnp.ones((1, 3)))
  values, next_values = jnp.array([3.0, 6, 9]), jnp.array([6.0, 9, 1000])
  flat = steps._replace(last=steps.last[0])
  batch = trajectories.TrajectoryBatch(steps, flat, values, next_values)
  gae = learners.GAE(0.5, 0.0, target_lambda=1.0, values_last_state=False)
  found = trajectories.estimate(gae, lambda x: x, batch, steps.reward)
  np.testing.assert_allclose(found.advantages, [1 + 3 - 3, 2 + 4.5 - 6, 4 + 3 - 9])
  np.testing.assert_allclose(found.targets, [3.75, 5.5, 7])
