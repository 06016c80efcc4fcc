import haiku as hk
import jax
import numpy as np
import pytest

from acmelike.networks import UNet, unet

KEY = jax.random.key(0)


def test_the_group_norm_is_haikus():
  x = np.random.default_rng(0).normal(3, 2, (2, 5, 24)).astype(np.float32)
  ours = hk.transform(lambda x: unet._GroupNorm()(x))
  theirs = hk.transform(lambda x: hk.GroupNorm(8)(x))
  outputs = (f.apply(f.init(KEY, x), None, x) for f in (ours, theirs))
  np.testing.assert_allclose(*outputs, atol=1e-5)


@pytest.mark.parametrize('length', [4, 7, 16])
def test_windows_of_any_length_keep_their_shape(length):
  network, given = hk.transform(UNet(8, 3)), (np.zeros((2, length, 5)), np.zeros(1))
  weights = jax.eval_shape(network.init, KEY, *given)
  assert jax.eval_shape(network.apply, weights, None, *given).shape == (2, length, 5)
