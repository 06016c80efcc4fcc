"""Both samplers and both losses, on Gaussians whose denoisers are known exactly."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special

from acmelike import maths
from acmelike.errors import UsageError
from acmelike.maths import DDPM, HeunSampler, edm
from acmelike.maths.value_losses import implicit_weights

KEY, COUNT = jax.random.key(0), 40_000
MEAN, STD = np.array([0.5, -0.3]), np.array([0.4, 1.0])


def exact_noise(diffusion):
  def predict(x, index):
    signal = jnp.asarray(diffusion.signal)[index, None]
    return (
      jnp.sqrt(1 - signal) * (x - signal**0.5 * MEAN) / (signal * STD**2 + 1 - signal)
    )

  return predict


def exact_denoiser(x, sigma):
  return MEAN + (x - MEAN) * STD**2 / (STD**2 + sigma[:, None] ** 2)


def test_the_vp_schedule_has_the_published_values():
  assert_allclose(DDPM(5).betas, [0.1959, 0.4588, 0.6358, 0.7549, 0.8350], atol=1e-4)
  for steps in (1, 5, 100):
    assert DDPM(steps).signal[-1] == pytest.approx(0.00641, abs=1e-5)


def test_schedules_that_do_not_reach_noise_are_refused():
  with pytest.raises(UsageError, match='does not reach noise in 5 steps: 95%'):
    DDPM(5, 'linear')
  with pytest.raises(UsageError, match='does not reach noise'):
    HeunSampler(max_sigma=1.0)


@pytest.mark.parametrize('schedule', ['vp', 'cosine', 'linear'])
def test_ddpm_reproduces_a_gaussian(schedule):
  diffusion = DDPM(1000, schedule)
  samples = diffusion.sample(exact_noise(diffusion), KEY, (COUNT // 4, 2))
  assert_allclose(samples.mean(axis=0), MEAN, atol=0.03)
  assert_allclose(samples.std(axis=0), STD, rtol=0.03)


def test_ddpm_in_five_steps_has_the_moments_of_its_linear_recursion():
  diffusion, mean, variance = DDPM(5), 0.0, 1.0
  for index in (4, 3, 2, 1, 0, 0):
    beta, signal = diffusion.betas[index], diffusion.signal[index]
    pull = beta / (signal * STD**2 + 1 - signal)
    mean = ((1 - pull) * mean + pull * signal**0.5 * MEAN) / (1 - beta) ** 0.5
    variance = (1 - pull) ** 2 * variance / (1 - beta) + 0.5**2 * beta * (index > 0)
  samples = diffusion.sample(
    exact_noise(diffusion), KEY, (COUNT, 2), 0.5, extra_steps=1
  )
  assert_allclose(samples.mean(axis=0), mean, atol=0.01)
  assert_allclose(samples.var(axis=0), variance, rtol=0.03)
  bounded = diffusion.sample(exact_noise(diffusion), KEY, (999, 2), bound=0.25)
  assert np.abs(bounded).max() == 0.25


def test_the_ddpm_loss_of_the_exact_model_is_the_posterior_variance_of_the_noise():
  diffusion, rng = DDPM(5), np.random.default_rng(0)
  data, noise = rng.normal(MEAN, STD, (COUNT, 2)), rng.normal(size=(COUNT, 2))
  loss = diffusion.loss(
    exact_noise(diffusion), jnp.array(data), np.arange(COUNT) % 5, noise
  )
  kept = diffusion.signal[:, None] * STD**2
  posterior = kept / (kept + 1 - diffusion.signal[:, None])
  assert loss == pytest.approx(posterior.sum(axis=1).mean(), rel=0.03)


@pytest.mark.parametrize('churn', [0.0, 80.0])
def test_heun_reproduces_a_gaussian(churn):
  samples = HeunSampler(256, churn=churn).sample(exact_denoiser, KEY, (COUNT, 2))
  assert_allclose(samples.mean(axis=0), MEAN, atol=0.02)
  assert_allclose(samples.std(axis=0), STD, rtol=0.015)


def test_eulers_step_starts_from_the_churned_point():
  """From the point before it, the spread would be 1.35."""
  samples = HeunSampler(32).sample(exact_denoiser, KEY, (COUNT, 2))
  assert samples[:, 1].std() == pytest.approx(1.06, abs=0.02)


def test_a_guide_comes_before_every_step_but_the_last():
  sampler, seen = HeunSampler(4), []

  def guide(x, sigma, number):
    seen.append((int(number), float(sigma)))
    return x

  with jax.disable_jit():
    sampler.sample(exact_denoiser, KEY, (1, 2), guide)
  assert_allclose(seen, list(enumerate(sampler.sigmas[:-1])), rtol=1e-6)
  assert_allclose(sampler.sigmas[[0, -1]], [80, 0.002])


@pytest.mark.parametrize('sigma', [0.01, 0.3, 20.0])
def test_preconditioning_gives_the_network_a_target_of_unit_variance(sigma):
  data, noise = np.random.default_rng(0).normal(size=(2, COUNT, 2))
  seen = []

  def denoise(x, sigma):
    return edm.precondition(lambda *given: seen.extend(given) or 0 * x, x, sigma)

  assert edm.loss(denoise, data, jnp.full(COUNT, sigma), noise) == pytest.approx(
    1, 0.02
  )
  assert seen[0].std() == pytest.approx(1, 0.02)
  assert_allclose(seen[1], np.log(sigma) / 4, rtol=1e-5)


Q = np.array([0, 1, 2, 3, 10.0])


@pytest.mark.parametrize(
  ('loss', 'value'),
  [
    (maths.ExpectileLoss(0.7), 4.6316),
    (maths.ExpectileLoss(0.9), 7.3846),
    (maths.QuantileLoss(0.7), 3),
    (maths.ExponentialLoss(0.5), special.logsumexp(0.5 * Q, b=0.2) / 0.5),
    (maths.ExponentialLoss(0.5, cap=2), special.logsumexp(0.5 * Q[:4], b=1 / 3) / 0.5),
  ],
)
def test_at_the_fitted_value_the_implicit_weights_give_that_value(loss, value):
  slope = jax.grad(lambda v: loss(Q - v).mean())
  fitted = optimize.brentq(slope, -5.0, 15.0)
  assert fitted == pytest.approx(value, abs=1e-3)
  weights = implicit_weights(loss, Q - fitted)
  assert weights.min() >= 0
  assert weights.sum() == pytest.approx(1)
  assert np.ptp(weights) > 0.05
  assert weights @ Q == pytest.approx(value, abs=1e-3)


def test_the_exponential_loss_stays_finite_for_huge_advantages():
  loss, u = maths.ExponentialLoss(), jnp.array([-1e4, 0, 1e4])
  assert_allclose(jax.grad(lambda u: loss(u).sum())(u), [-1, 0, 5], atol=1e-5)
  assert np.isfinite(implicit_weights(loss, u)).all()


def test_the_warm_up_rises_from_a_tenth_and_then_falls_to_nothing():
  rates = maths.warmup_cosine_decay(np.array([0, 0.05, 0.1, 0.55, 1, 2]))
  assert_allclose(rates, [0.1, 0.55, 1, 0.5, 0, 0], atol=1e-6)
