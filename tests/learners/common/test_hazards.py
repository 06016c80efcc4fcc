import jax
import jax.numpy as jnp
import numpy as np
import pytest

from acmelike import learners
from acmelike.environments import PointCircle
from acmelike.learners.common import trajectories
from tests import fakes

POLICY = fakes.make_policy(PointCircle())
MODEL = learners.HazardModel()


@pytest.fixture(scope='module')
def batch():
  params = POLICY.init(jax.random.key(0))
  steps = fakes.collect(POLICY, params, num_envs=50).data
  return trajectories.make_batch(POLICY, params, steps)


def charges_after(batch, draw, batches):
  def step(state, key):
    cost = draw(key)
    state, charges = MODEL.step(state, POLICY, batch, cost, key, 0.0)
    return state, (cost, charges)

  keys = jax.random.split(jax.random.key(0), batches)
  found = jax.lax.scan(step, MODEL.init(keys[0], POLICY), keys)[1]
  return jax.tree.map(lambda x: np.asarray(x[-1]), found)


def test_rare_events_give_way_to_their_hazard_except_at_an_episodes_end(batch):
  hazard = 0.02 * (1 + batch.sequences.action[..., 0])
  draw = lambda key: 1e3 * jax.random.bernoulli(key, hazard)  # noqa: E731
  cost, charges = charges_after(batch, draw, 60)
  last = np.asarray(batch.sequences.last)
  np.testing.assert_array_equal(charges[last], cost[last])
  error, noise = (np.mean((x - 1e3 * hazard)[~last] ** 2) for x in (charges, cost))
  assert error < noise / 10
  assert np.corrcoef((charges - 0.2 * cost)[~last], hazard[~last])[0, 1] > 0.7


@pytest.mark.parametrize('steps', [0, 5])
def test_no_cost_and_one_that_comes_in_runs_are_left_alone(batch, steps):
  runs = jnp.zeros_like(batch.sequences.cost).at[:, :steps].set(2.0)
  np.testing.assert_array_equal(*charges_after(batch, lambda _: runs, 2))
