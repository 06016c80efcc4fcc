"""Implicit diffusion Q-learning (Hansen-Estruch et al. 2023, arXiv 2304.10573)."""

import dataclasses
import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax

from acmelike.components import Count, Fraction, component
from acmelike.core import Key, Metrics, Sample, Transition, Tree, across
from acmelike.learners.common.transitions import TransitionBatch, make_batch
from acmelike.learners.common.twin_critic import TwinCritic
from acmelike.learners.offline.implicit_critics import CriticsState, ImplicitCritics
from acmelike.maths import Optimizer
from acmelike.networks import DiffusionPolicy, PolicyParams
from acmelike.networks.diffusion_policy import DiffusionParams


class _State(NamedTuple):
  weights: Tree  # Of the diffusion model.
  average: PolicyParams
  optimizer: Tree
  critics: CriticsState
  updates: jax.Array


@component
class IDQLLearner:
  """Trains IQL's critics, and beside them a model of the data's actions.

  The two never meet here, only in a `DiffusionActor`.

  Attributes:
    policy: the networks, and V's loss.
    average_rate: the step size of the exponential moving average (EMA) of the model's
      weights, which actors and validation use.
    critics_only: leave the model as it is.
    critic: constructs the twin Q-networks, given its `network`.
  """

  max_lag = math.inf

  policy: DiffusionPolicy
  num_updates: Count
  average_rate: Fraction = 0.001
  critics_only: bool = False
  critic: Callable[..., TwinCritic] = TwinCritic
  value_optimizer: Optimizer = dataclasses.field(default_factory=Optimizer)
  policy_optimizer: Optimizer = dataclasses.field(default_factory=Optimizer)
  _critics: ImplicitCritics = dataclasses.field(init=False)

  def __post_init__(self) -> None:
    policy = self.policy
    critics = ImplicitCritics(
      policy.spaces,
      policy.value_network,
      policy.value_loss,
      self.value_optimizer,
      self.critic(network=policy.value_network),
    )
    object.__setattr__(self, '_critics', critics)

  def init(self, key: Key) -> _State:
    policy_key, *critic_keys = jax.random.split(key, 3)
    model = self.policy.init(policy_key)
    return _State(
      weights=model.weights,
      average=model,
      optimizer=self.policy_optimizer.init(model.weights),
      critics=self._critics.init(*critic_keys),
      updates=jnp.int32(0),
    )

  def params(self, state: _State) -> DiffusionParams:
    return DiffusionParams(state.average, state.critics.q.targets, state.critics.value)

  def with_params(self, state: _State, params: DiffusionParams) -> _State:
    copy = jax.tree.map(jnp.copy, params)
    q = state.critics.q._replace(weights=copy.critics, targets=params.critics)
    return state._replace(
      weights=copy.behaviour.weights,
      average=params.behaviour,
      critics=state.critics._replace(value=params.value, q=q),
    )

  def validated_params(
    self, best: DiffusionParams, latest: DiffusionParams
  ) -> DiffusionParams:
    """Validation says nothing of critics, so the best model gets the latest."""
    return latest._replace(behaviour=best.behaviour)

  def learning_rate_at(self, updates: int) -> float:
    return self.policy_optimizer.rate_at(updates / self.num_updates)

  def step(
    self, state: _State, sample: Sample[Transition], key: Key
  ) -> tuple[_State, Metrics, None]:
    batch = make_batch(self.policy.spaces, state.average, sample.data)
    progress = state.updates / self.num_updates
    critics, _, metrics = self._critics.step(state.critics, batch, progress)
    state = state._replace(critics=critics, updates=state.updates + 1)
    if self.critics_only:
      return state, metrics, None

    key, dropout_key = jax.random.split(key)
    loss, gradient = jax.value_and_grad(self._diffusion_loss)(
      state.weights, batch, key, across.local_key(dropout_key)
    )
    weights, optimizer = self.policy_optimizer.step(
      state.weights, state.optimizer, gradient, progress
    )
    average = optax.incremental_update(
      weights, state.average.weights, self.average_rate
    )
    state = state._replace(
      weights=weights,
      average=state.average._replace(weights=average),
      optimizer=optimizer,
    )
    return state, {**metrics, 'diffusion_loss': loss}, None

  def losses(self, state: _State, items: Transition, key: Key) -> Metrics:
    batch = make_batch(self.policy.spaces, state.average, items)
    loss = self._diffusion_loss(state.average.weights, batch, key, dropout_key=None)
    return {**self._critics.losses(state.critics, batch)[1], 'diffusion_loss': loss}

  def _diffusion_loss(
    self, weights: Tree, batch: TransitionBatch, key: Key, dropout_key: Key | None
  ) -> jax.Array:
    diffusion, (count, size) = self.policy.diffusion, batch.raw_actions.shape
    index_key, noise_key = jax.random.split(key)
    steps = diffusion.steps
    index = across.noise(lambda n: jax.random.randint(index_key, n, 0, steps), count)
    noise = across.noise(lambda n: jax.random.normal(noise_key, (*n, size)), count)
    predict = self.policy.predictor(weights, batch.features, dropout_key)
    return diffusion.loss(predict, batch.raw_actions, index, noise)
