import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree

from acmelike import learners, testing
from acmelike.environments import PointCircle
from acmelike.learners.common import trajectories
from acmelike.learners.on_policy.trust_region import (
  Surrogates,
  is_acceptable,
  make_fisher_product,
)
from acmelike.networks import MLPTorso
from tests import fakes

SMALL = functools.partial(MLPTorso, (4,))


@functools.cache
def setup(environment_type):
  environment = environment_type()
  policy = fakes.make_policy(environment, torso=SMALL)
  params = policy.init(jax.random.key(0))
  params = jax.tree.map(
    lambda w: w + 0.1 * jnp.sin(jnp.arange(w.size)).reshape(w.shape), params
  )
  sample = fakes.collect(policy, params, environment)
  return policy, params, trajectories.make_batch(policy, params, sample.data)


@pytest.mark.parametrize('environment_type', [PointCircle, testing.LineWalk])
def test_the_fisher_product_is_the_hessian_of_the_kl(environment_type):
  policy, params, batch = setup(environment_type)
  theta, unravel = ravel_pytree(params.weights)

  def distribution(theta):
    return policy.apply(unravel(theta), batch.features)

  def kl(new):
    return distribution(theta).kl(distribution(new)).mean()

  product = jax.jit(
    lambda: jax.vmap(make_fisher_product(distribution, theta))(jnp.eye(len(theta)))
  )
  np.testing.assert_allclose(product(), jax.jit(jax.hessian(kl))(theta), atol=1e-4)


def test_the_gradients_are_finite_differences_of_the_surrogates():
  policy, params, batch = setup(PointCircle)
  rng, seen = np.random.default_rng(0), []
  advantages, cost_advantages = rng.normal(size=(2, 320)).astype(np.float32)

  def spy(problem):
    seen.append(problem)
    return learners.Proposal(0 * problem.g, jnp.int32(4))

  learners.TrustRegion(step_solver=spy, line_search=lambda _: jnp.float32(0)).step(
    policy,
    params.weights,
    batch,
    jax.random.key(0),
    advantages=advantages,
    cost_advantages=cost_advantages,
    c=jnp.float32(-1),
  )
  theta, unravel = ravel_pytree(params.weights)
  direction = rng.normal(size=len(theta))

  def ratio(epsilon):
    pi = policy.apply(unravel(theta + epsilon * direction), batch.features)
    return np.exp(
      pi.log_prob(batch.flat.extras['sample']) - batch.flat.extras['log_prob']
    )

  slope = (ratio(1e-3) - ratio(-1e-3)) / 2e-3
  assert seen[0].g @ direction == pytest.approx(np.mean(slope * advantages), abs=1e-3)
  assert seen[0].b @ direction == pytest.approx(
    np.mean(slope * cost_advantages), abs=1e-3
  )


@pytest.mark.parametrize('bad', [1e3, np.nan])
def test_when_no_try_passes_the_weights_are_bit_identical(bad):
  policy, params, batch = setup(PointCircle)
  region = learners.TrustRegion(
    step_solver=lambda p: learners.Proposal(jnp.full_like(p.g, bad), jnp.int32(1))
  )
  weights, _, metrics = region.step(
    policy,
    params.weights,
    batch,
    jax.random.key(0),
    advantages=jnp.ones(320),
    cost_advantages=jnp.zeros(320),
    c=jnp.float32(0),
  )
  fakes.assert_identical(weights, params.weights)
  assert metrics['step_fraction'] == 0
  assert metrics['kl'] == 0


@pytest.mark.parametrize(
  ('largest', 'taken'), [(1, 1), (0.6, 0.5), (0.13, 0.125), (0.1, 0)]
)
def test_the_line_search_takes_the_first_try_that_passes_even_the_last(largest, taken):
  search = learners.BacktrackingLineSearch(shrink=0.5, max_tries=4)
  assert search(lambda fraction: fraction <= largest) == taken


@pytest.mark.parametrize(
  ('reward', 'cost', 'kl', 'c', 'case', 'passes'),
  [
    (0.1, 0.01, 0.009, -0.02, 2, True),
    (0.1, 0.01, 0.011, -0.02, 2, False),
    (0.1, 0.03, 0.009, -0.02, 2, False),
    (-0.1, 0.01, 0.009, -0.02, 2, False),
    (-0.1, -0.01, 0.009, 0.02, 1, True),
    (-0.1, -0.01, 0.009, 0.5, 0, True),
    (0.1, 0.001, 0.009, 0.02, 1, False),
    (np.inf, -0.01, 0.009, 0.02, 1, False),
  ],
)
def test_what_the_line_search_accepts(reward, cost, kl, c, case, passes):
  assert is_acceptable(Surrogates(reward, cost, kl), c, case, max_kl=0.01) == passes
