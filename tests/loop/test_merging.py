"""A merged program gives what each of its programs would."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import acmelike
from acmelike.loop import merging
from acmelike.loop.vmapped import TracedLoop, VmappedLoops


def tangle(a, b, c, length=3):
  """With a number in each kind of place that a program has."""
  table = np.array([a, b, 1.0], np.float32)

  def step(carry, x):
    carry = jax.lax.cond(x > b, lambda: carry * (1 - a), lambda: jax.nn.relu(carry - c))
    return carry + table[0], (carry * b, x)

  def function(x):
    x = jax.jit(lambda y: y * a + table.sum())(x)
    x, (ys, xs) = jax.lax.scan(step, x, jnp.linspace(0, 1, length), reverse=True)
    x = jax.lax.while_loop(lambda y: y < 5 + c, lambda y: y + 0.5 + b, x)
    noise = jax.random.normal(key)
    return jax.grad(jax.checkpoint(lambda y: jnp.sin(c * y)))(x) + noise, ys * xs, a

  key = jax.random.key(int(10 * a))
  return function


def traced(function):
  return jax.make_jaxpr(function)(jnp.float32(0))


@pytest.mark.parametrize('seed', range(3))
def test_each_row_gets_its_own_numbers(seed):
  rng = np.random.default_rng(seed)
  functions = [tangle(*x) for x in rng.random((3, 3)).tolist()]
  programs = list(map(traced, functions))
  assert all(merging.are_alike(programs[0], x) for x in programs)
  assert not merging.are_alike(programs[0], programs[1], exactly=True)
  which, xs = np.array([2, 0, 1, 2]), rng.normal(size=4).astype(np.float32)
  found = jax.jit(jax.vmap(lambda *x: merging.merged(programs, *x)))(which, xs)
  for row, (i, x) in enumerate(zip(which, xs, strict=True)):
    for got, wanted in zip(found, jax.jit(functions[i])(x), strict=True):
      np.testing.assert_allclose(got[row], wanted, rtol=1e-4, atol=1e-5)


def on_host(factor):
  return lambda x: jax.pure_callback(lambda y: y * factor, x, x)


def reducing(factor):
  return lambda x: jax.lax.reduce(jnp.full(2, x), 0.0, lambda a, b: a + factor * b, [0])


@pytest.mark.parametrize(
  'pair',
  [
    (tangle(0.1, 0.2, 0.3), tangle(0.1, 0.2, 0.3, length=4)),
    (lambda x: x**2, lambda x: x**3),
    (jnp.sin, jnp.cos),
    (lambda x: x - jnp.sin(x), lambda x: jnp.sin(x) - x),
    (lambda x: x * x, lambda x: x * 2),
    (lambda x: x * 2, lambda x: x * x),
    (on_host(1), on_host(2)),
    (reducing(1), reducing(2)),
  ],
)
def test_any_other_difference_is_seen(pair):
  assert not merging.are_alike(*map(traced, pair))


SMALL = ['MLPTorso.hidden_sizes=(4,)', 'NUM_ENVS=2']
ON_POLICY = [*SMALL, 'SequenceAdder.sequence_length=200']


@pytest.mark.parametrize(
  ('recipe', 'bindings', 'values'),
  [
    ('cpo', ON_POLICY, ['COST_LIMIT=0.01', 'COST_LIMIT=500']),
    pytest.param(
      'dqn',
      [
        *SMALL,
        'PrioritizedTable.min_size=8',
        'PrioritizedTable.batch_size=4',
        'NStepAdder.n=2',
      ],
      ['Optimizer.learning_rate=1e-3', 'Optimizer.learning_rate=3e-2'],
      marks=pytest.mark.slow,
    ),
    pytest.param(
      'ppo',
      ON_POLICY,
      ['Optimizer.learning_rate=1e-4', 'PPOLearner.clip_epsilon=0.001'],
      marks=pytest.mark.slow,
    ),
  ],
)
def test_a_recipe_learns_under_vmap_as_it_does_alone(recipe, bindings, values):
  loops, states, alone = [], [], []
  for value in values:
    with acmelike.open_loop(f'gin/{recipe}.gin', [*bindings, value]) as loop:
      loops.append(TracedLoop.of(loop))
      states.append(loop.init(jax.random.key(0)))
      alone.append(loop.run(jax.tree.map(jnp.copy, states[-1]), 3))
  assert loops[0].is_like(loops[1])
  together = VmappedLoops(loops, states).run(states, [0, 1], 3)

  def distance(*pair):
    leaves = (jax.tree.leaves(loop.params(x)) for x in pair)
    return max(np.abs(x - y).max() for x, y in zip(*leaves, strict=True))

  assert max(map(distance, alone, together)) < 0.02 * distance(*alone)
