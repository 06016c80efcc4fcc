"""Antithetic evolution strategies (Salimans et al. 2017), for any weights."""

import dataclasses
from typing import Any, NamedTuple, Protocol, runtime_checkable

import jax
import jax.numpy as jnp

from acmelike.components import Count, component
from acmelike.core import Key, Metrics, Sample, Tree
from acmelike.errors import UsageError
from acmelike.learners.meta.lpg import MetaState
from acmelike.maths import Optimizer
from acmelike.maths.draws import normal_like


@runtime_checkable
class _Network(Protocol):
  def init(self, key: Key) -> Tree: ...


class PairedTrial(NamedTuple):
  """How weights + std * noise and weights - std * noise fared on one task."""

  noise_key: Any  # As `jax.random.key_data`.
  std: Any
  fitness: Any  # [2]. Higher is better, and -inf is a failure.


def perturbed(weights: Tree, noise_key: jax.Array, scale: Any) -> Tree:
  noise = normal_like(jax.random.wrap_key_data(noise_key), weights)
  return jax.tree.map(lambda w, e: w + scale * e, weights, noise)


@component
class EvolutionLearner:
  """Gradient ascent on g = sum_i sign(F_i+ - F_i-) noise_i / (2 P std) over P pairs.

  Only who won a pair counts, so tasks may pay on any scale. Its parameters are the
  mean of the population.

  Attributes:
    network: whose `init` gives the first weights.
  """

  network: _Network
  num_updates: Count
  optimizer: Optimizer = dataclasses.field(default_factory=lambda: Optimizer(0.01))

  def init(self, key: Key) -> MetaState:
    weights = self.network.init(key)
    return MetaState(weights, self.optimizer.init(weights), jnp.int32(0))

  def params(self, state: MetaState) -> Tree:
    return state.weights

  def learning_rate_at(self, updates: int) -> float:
    return self.optimizer.rate_at(updates / self.num_updates)

  def step(
    self, state: MetaState, sample: Sample[PairedTrial], key: Key
  ) -> tuple[MetaState, Metrics, None]:
    trials = sample.data
    if not isinstance(trials, PairedTrial):
      raise UsageError('EvolutionLearner needs the items of an EvolutionSource.')
    plus, minus = trials.fitness.T
    signs = (plus > minus).astype(jnp.float32) - (plus < minus)
    gradient, _ = jax.lax.scan(
      lambda total, pair: (perturbed(total, *pair), None),
      jax.tree.map(jnp.zeros_like, state.weights),
      (trials.noise_key, -signs / (2 * len(signs) * trials.std)),
    )
    weights, optimizer = self.optimizer.step(
      state.weights, state.optimizer, gradient, state.updates / self.num_updates
    )
    metrics = {'share_tied': jnp.mean(signs == 0)}
    return MetaState(weights, optimizer, state.updates + 1), metrics, None
