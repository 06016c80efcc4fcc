import jax
import numpy as np
import pytest
from jax import random

from acmelike.core import random_bits

DRAWS = {
  'normal': lambda key: random.normal(key, (3, 5)),
  'integers': lambda key: random.randint(key, (7,), 0, 1_000_003),
  'bytes': lambda key: random.bits(key, (4,), np.uint8),
  'split': lambda key: random.key_data(random.split(key, (2, 3))),
  'fold_in': lambda key: random.key_data(random.fold_in(key, 2**31 + 5)),
}


@pytest.mark.parametrize('name', DRAWS)
def test_it_draws_what_jax_draws(name):
  draw, many = DRAWS[name], random.split(random.key(0), 20)
  found = jax.jit(jax.vmap(lambda key: random_bits.fast_random(draw, key)))(many)
  np.testing.assert_array_equal(found, jax.vmap(draw)(many))


def test_it_draws_64_bits_as_jax_does():
  key = random.key(3)
  with jax.enable_x64():
    found = random_bits.fast_random(random.bits, key, (3,), np.uint64)
    np.testing.assert_array_equal(found, random.bits(key, (3,), np.uint64))


def test_it_needs_no_loop():
  program = jax.jit(lambda key: random_bits.fast_random(random.split, key)).lower(
    random.key(0)
  )
  assert 'while' not in program.as_text()


@pytest.mark.parametrize(
  'make', [random.key, random.PRNGKey, lambda seed: random.key(seed, impl='rbg')]
)
def test_keys_come_back_of_the_kind_that_went_in(make):
  found, wanted = (
    random_bits.fast_random(random.split, make(1), 3),
    random.split(make(1), 3),
  )
  assert found.dtype == wanted.dtype
  np.testing.assert_array_equal(random.key_data(found), random.key_data(wanted))
