import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from acmelike.networks.dense import Dense

INIT = hk.initializers.RandomNormal()
SHAPES = [(3, 5), (4, 4), (5, 2), (5, 1)]


def layer_and_arrays(inputs, outputs):
  random = np.random.default_rng(0)
  shapes = (6, inputs), (inputs, outputs), (outputs,)
  arrays = [jnp.asarray(random.normal(size=x), jnp.float32) for x in shapes]
  apply = hk.transform(lambda x: Dense(outputs, INIT)(x)).apply
  return lambda x, w, b: apply({'linear': {'w': w, 'b': b}}, None, x), arrays


@pytest.mark.parametrize('shape', [(2, 3), (3,), (2, 5, 3), (2, 4, 4)])
def test_it_has_the_parameters_and_gradients_of_haikus_layer(shape):
  key = jax.random.key(0)
  x = jax.random.normal(key, shape)

  def weights_and_gradient(make):
    loss = hk.transform(lambda: jnp.sin(make(4, w_init=INIT)(x)).sum())
    return (weights := loss.init(key)), jax.grad(loss.apply)(weights, None)

  ours, haikus = map(weights_and_gradient, (Dense, hk.Linear))
  jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-5), ours, haikus)


@pytest.mark.parametrize('shape', SHAPES)
def test_its_gradient_and_tangent_are_the_closed_forms(shape):
  layer, (x, w, b) = layer_and_arrays(*shape)
  y, pull_back = jax.vjp(jax.jit(layer), x, w, b)
  g = jnp.cos(y)
  for found, wanted in zip(pull_back(g), (g @ w.T, x.T @ g, g.sum(0)), strict=True):
    np.testing.assert_allclose(found, wanted, atol=1e-5)
  dx, dw = jnp.sin(x), jnp.sin(w)
  _, tangent = jax.jvp(jax.jit(layer), (x, w, b), (dx, dw, b))
  np.testing.assert_allclose(tangent, dx @ w + x @ dw + b, atol=1e-5)


@pytest.mark.parametrize('shape', SHAPES[:3])
def test_second_derivatives_under_vmap_are_those_of_the_plain_product(shape):
  layer, (x, w, b) = layer_and_arrays(*shape)

  def meta_gradients(layer):
    def loss(w, x):
      return jnp.sin(layer(x, w, b)).sum()

    def after_a_step(w, x):
      return loss(w - 0.01 * jax.grad(loss)(w, x), x)

    both = jax.vmap(jax.grad(after_a_step, (0, 1)), in_axes=(0, None))
    return jax.jit(both)(jnp.stack([w, -w]), x)

  plain = meta_gradients(lambda x, w, b: x @ w + b)
  for found, wanted in zip(meta_gradients(layer), plain, strict=True):
    np.testing.assert_allclose(found, wanted, atol=1e-5)
