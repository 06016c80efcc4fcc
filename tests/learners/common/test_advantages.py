import jax.numpy as jnp
import numpy as np
import pytest

from acmelike.learners import GAE


def by_definition(r, discount, last, v, v_next, gamma, lambda_):
  errors = r + gamma * discount * v_next - v
  advantages = []
  for t in range(len(r)):
    end = next((k for k in range(t, len(r)) if last[k]), len(r) - 1)
    advantages.append(
      sum(
        np.prod(gamma * lambda_ * discount[t:k]) * errors[k] for k in range(t, end + 1)
      )
    )
  return advantages


def run(estimator, r, discount, last, v, v_next):
  r, discount, v, v_next = (jnp.array(x, float) for x in (r, discount, v, v_next))
  return estimator(
    r_t=r, discount_t=discount, last_t=jnp.array(last), v_tm1=v, v_t=v_next
  )


@pytest.mark.parametrize('seed', range(5))
def test_equals_the_sum_that_defines_it_over_unequal_episodes(seed):
  rng = np.random.default_rng(seed)
  r, v, v_next = rng.normal(size=(3, 30))
  last = rng.random(30) < 0.25
  v[1:] = np.where(last[:-1], v[1:], v_next[:-1])  # Only a reset changes the state.
  discount = 1.0 - (last & (rng.random(30) < 0.5))
  gamma, lambda_ = rng.uniform(0.5, 1, size=2)
  discount *= rng.choice([0, 0.3, 1, 1], 30)
  np.testing.assert_allclose(
    run(GAE(gamma, lambda_), r, discount, last, v, v_next),
    by_definition(r, discount, last, v, v_next, gamma, lambda_),
    atol=1e-5,
  )


@pytest.mark.parametrize(
  ('gamma', 'discount', 'expected'),
  [
    (0.5, 1, [1 + 0.5 + 0.25 * 8, 1 + 0.5 * 8]),  # Truncation bootstraps.
    (0.5, 0, [1.5, 1]),  # Termination does not.
    (1.0, 1, [2, 1]),  # Nor does an undiscounted sum.
  ],
)
def test_the_final_value_counts_only_at_truncation(gamma, discount, expected):
  result = run(GAE(gamma, 1.0), [1, 1], [1, discount], [False, True], [0, 0], [0, 8])
  np.testing.assert_allclose(result, expected)


@pytest.mark.parametrize(
  ('exact_up_to', 'expected'), [(2, [2, 1]), (1, [1 + 0.25 * 5, 5])]
)
def test_short_episodes_get_plain_sums(exact_up_to, expected):
  result = run(
    GAE(0.5, 0.5, exact_up_to), [1, 1], [1, 1], [False, True], [0, 0], [0, 8]
  )
  np.testing.assert_allclose(result, expected)
