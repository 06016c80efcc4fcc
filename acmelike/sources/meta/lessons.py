"""Made-up sequences of rewards and values, from which a rule is taught."""

import functools
from typing import Any

import jax
import jax.numpy as jnp

from acmelike.components import Count, component
from acmelike.core import Items, Key, Metrics, Tree
from acmelike.core.random_bits import fast_random
from acmelike.learners.meta.teaching import Lesson

_LARGEST_VALUE = 3.5  # An agent's `ReturnScale` keeps usual values within 2.


@component
class LessonSource:
  """Values take a random walk. Rewards are rare, steady, noisy or final, or a sum.

  Each sequence draws its own sizes and rates of these, and of episodes' ends.
  """

  row_count_field = 'num_sequences'
  steps_per_call = 0

  num_sequences: Count = 64
  sequence_length: Count = 20

  def init(self, key: Key, params: Tree) -> Tree:
    return ()

  def output_spec(self, params: Tree) -> tuple[Items, Metrics]:
    return jax.eval_shape(lambda: self.produce((), None, jax.random.key(0))[1:])

  def produce(self, state: Tree, params: Tree, key: Key) -> tuple[Tree, Items, Metrics]:
    shape = self.num_sequences, 8, self.sequence_length + 10
    uniform = functools.partial(jax.random.uniform, shape=shape, minval=1e-6)
    lessons = jax.vmap(self._lesson)(fast_random(uniform, key))
    return state, Items(lessons, jnp.ones(self.num_sequences, bool)), {}

  def _lesson(self, uniforms: jax.Array) -> Lesson:
    length = self.sequence_length
    settings: Any = iter(uniforms[0])
    draws: Any = iter(uniforms[1:, :length])

    def between(low: float, high: float, source: Any = settings) -> jax.Array:
      return low + (high - low) * next(source)

    start = between(-1, 1) * _LARGEST_VALUE * next(settings)
    strides = 0.003 * 250 ** next(settings) * jax.scipy.special.ndtri(next(draws))
    walk = jnp.cumsum(jnp.append(start, strides)).clip(-_LARGEST_VALUE, _LARGEST_VALUE)
    ending = next(draws) / (0.2 * next(settings) ** 2)
    last, terminates = ending < 1, ending < 0.8
    rewards = (
      (next(draws) < 0.3 * next(settings) ** 2) * between(-1.5, 1.5, draws),
      (next(settings) < 0.4) * between(-1, 1) * 0.3 * next(settings) ** 2,
      (next(settings) < 0.1) * jnp.sign(between(-1, 1, draws)),
      (next(settings) < 0.3) * terminates * between(-1.5, 1.5, draws),
    )
    return Lesson(
      reward=sum(rewards),
      last=last,
      discount=1.0 - terminates,
      probability=between(0.01, 1, draws),
      value=walk[:-1],
      next_value=walk[1:],
    )
