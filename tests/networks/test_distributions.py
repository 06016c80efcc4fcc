import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import integrate, special, stats

from acmelike.networks import Categorical, Gaussian

RNG = np.random.default_rng(0)
LOGITS = RNG.normal(size=(2, 2, 3))
MEANS, LOG_STDS = RNG.normal(scale=0.5, size=(2, 2, 2))


def test_categorical_against_scipy():
  p, q = special.softmax(LOGITS, axis=-1)
  pi, other = (Categorical(jnp.array(logits)) for logits in LOGITS)
  assert pi.log_prob(jnp.array([2, 0])) == pytest.approx(
    np.log(p[0, 2] * p[1, 0]), rel=1e-5
  )
  assert pi.entropy() == pytest.approx(stats.entropy(p, axis=-1).sum(), rel=1e-5)
  assert pi.kl(other) == pytest.approx(stats.entropy(p, q, axis=-1).sum(), rel=1e-4)
  np.testing.assert_array_equal(pi.mode(), p.argmax(axis=-1))
  samples = pi.sample(jax.random.gumbel(jax.random.key(0), (40_000, 2, 3)))
  np.testing.assert_allclose(np.eye(3)[samples].mean(axis=0), p, atol=0.01)


def test_gaussian_against_scipy():
  pi, other = (
    Gaussian(jnp.array(m), jnp.array(s)) for m, s in zip(MEANS, LOG_STDS, strict=True)
  )
  p, q = (stats.norm(m, np.exp(s)) for m, s in zip(MEANS, LOG_STDS, strict=True))
  kl = integrate.quad_vec(lambda x: p.pdf(x) * (p.logpdf(x) - q.logpdf(x)), -20, 20)[0]
  assert pi.log_prob(jnp.array([1.0, -2.0])) == pytest.approx(
    p.logpdf([1, -2]).sum(), rel=1e-5
  )
  assert pi.entropy() == pytest.approx(p.entropy().sum(), rel=1e-5)
  assert pi.kl(other) == pytest.approx(kl.sum(), rel=1e-4)
  samples = pi.sample(jax.random.normal(jax.random.key(0), (40_000, 2)))
  np.testing.assert_allclose(
    [samples.mean(0), samples.std(0)], [p.mean(), p.std()], atol=0.02
  )
