import haiku as hk
import jax
import numpy as np
import pytest

from acmelike.networks import UNet, unet

KEY = jax.random.key(0)


def test_the_group_norm_and_its_gradient_are_haikus():
  x = np.random.default_rng(0).normal(3, 2, (2, 5, 24)).astype(np.float32)
  ours = hk.transform(lambda x: unet._GroupNorm()(x))
  theirs = hk.transform(lambda x: hk.GroupNorm(8)(x))

  def output_and_gradient(f):
    y, pull_back = jax.vjp(lambda x: f.apply(f.init(KEY, x), None, x), x)
    return y, *pull_back(np.sin(7 * x))

  np.testing.assert_allclose(*map(output_and_gradient, (ours, theirs)), atol=1e-5)


@pytest.mark.parametrize(('kernel', 'before'), [(2, 0), (3, 1)])
def test_a_unit_is_a_dense_layer_over_patches_of_time(kernel, before):
  def by_patches(x):
    padded = np.pad(x, [(0, 0), (before, 1), (0, 0)])
    patches = np.concatenate([padded[:, i : i + 5] for i in range(kernel)], axis=2)
    return jax.nn.relu(unet._GroupNorm()(hk.Linear(16)(patches)))

  x = np.random.default_rng(0).normal(size=(2, 5, 3)).astype(np.float32)
  ours, theirs = map(hk.transform, (lambda x: unet._unit(x, 16, kernel), by_patches))
  weights = theirs.init(KEY, x)
  jax.tree.map(np.testing.assert_allclose, ours.init(KEY, x), weights)
  outputs = (f.apply(weights, None, x) for f in (ours, theirs))
  np.testing.assert_allclose(*outputs, atol=1e-5)


@pytest.mark.parametrize('length', [4, 7, 16])
def test_windows_of_any_length_keep_their_shape(length):
  network, given = hk.transform(UNet(8, 3)), (np.zeros((2, length, 5)), np.zeros(1))
  weights = jax.eval_shape(network.init, KEY, *given)
  assert jax.eval_shape(network.apply, weights, None, *given).shape == (2, length, 5)
