"""Takes the noise of rare events out of the costs that advantages are estimated from.

A batch with a handful of events says little of what causes them, but a model of their
hazard learns from every batch so far.
"""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from acmelike.components import Fraction, component
from acmelike.core import Key, Tree, across, zeros_like_spec
from acmelike.core.batching import apply_in_chunks
from acmelike.core.costs import Limits
from acmelike.learners.common.trajectories import TrajectoryBatch
from acmelike.maths import Optimizer
from acmelike.maths.minibatches import minibatch_indices
from acmelike.networks import Features, PolicyNetwork, ValueNetwork

_MOST_LOG_RATIO = 8.0  # Of a hazard to the mean one.


class Counts(NamedTuple):
  """Over all steps so far that did not end an episode."""

  steps: jax.Array
  paid: jax.Array
  events: jax.Array  # Steps with a cost.
  repeats: jax.Array  # Events straight after another.


class HazardState(NamedTuple):
  weights: Tree
  optimizer: Tree
  counts: Counts


@component
class HazardModel:
  """Fits h = E[cost | s, a] by Poisson regression, and charges h + kept (cost - h).

  It leaves a cost alone unless that comes as isolated events. It also leaves an
  episode's last step, or a failure that the model missed would look like an escape.

  Attributes:
    kept: the fraction of the model's error that stays. With any above 0, a cause that
      the model cannot see still shows in the advantages.
    most_repeats: events are isolated if at most this fraction follow another.
  """

  network: ValueNetwork = dataclasses.field(default_factory=ValueNetwork)
  optimizer: Optimizer = dataclasses.field(default_factory=lambda: Optimizer(2e-3))
  kept: Fraction = 0.2
  most_repeats: Fraction = 0.15

  def init(self, key: Key, policy: PolicyNetwork) -> HazardState:
    weights = self.network.init(key, _inputs(policy, policy.blank_features(), None))
    counts = Counts(*jnp.zeros(4, jnp.float32))
    return HazardState(weights, self.optimizer.init(weights), counts)

  def step(
    self,
    state: HazardState,
    policy: PolicyNetwork,
    batch: TrajectoryBatch,
    cost: jax.Array,
    key: Key,
    progress: Any,
  ) -> tuple[HazardState, jax.Array]:
    """The charges for `cost` [B, T], by the model from before it learns this batch."""
    goes_on = ~batch.sequences.last
    is_event = goes_on & (cost > 0)
    is_repeat = is_event[:, 1:] & is_event[:, :-1]
    found = Counts(goes_on, goes_on * jnp.abs(cost), is_event, is_repeat)
    sums = across.total(jax.tree.map(lambda x: x.sum(dtype=jnp.float32), found))
    counts = jax.tree.map(jnp.add, state.counts, sums)
    inputs = _inputs(policy, batch.features, batch.flat.action)
    unit = counts.paid / counts.steps

    def log_ratios(weights: Tree, inputs: Features) -> jax.Array:
      return jnp.minimum(self.network.apply(weights, inputs), _MOST_LOG_RATIO)

    def loss(weights: Tree, indices: jax.Array) -> jax.Array:
      f = log_ratios(weights, jax.tree.map(lambda x: x[indices], inputs))
      ratios = cost.ravel()[indices] / unit
      return jnp.mean(goes_on.ravel()[indices] * (jnp.exp(f) - ratios * f))

    def sgd_step(carry: Tree, indices: jax.Array) -> tuple[Tree, None]:
      gradient = jax.grad(loss)(carry[0], indices)
      return self.optimizer.step(carry[0], carry[1], gradient, progress), None

    def smoothed() -> tuple[Tree, jax.Array]:
      f = apply_in_chunks(lambda x: log_ratios(state.weights, x), inputs)
      hazard = unit * jnp.exp(f).reshape(cost.shape)
      # One pass, since it would learn by heart the events that it saw twice.
      indices = minibatch_indices(key, cost.size, None, 1, owner='HazardModel')[0]
      trained, _ = jax.lax.scan(sgd_step, state[:2], indices)
      return trained, jnp.where(goes_on, hazard + self.kept * (cost - hazard), cost)

    is_isolated = counts.repeats < self.most_repeats * counts.events
    (weights, optimizer), charges = jax.lax.cond(
      is_isolated, smoothed, lambda: (state[:2], cost)
    )
    return HazardState(weights, optimizer, counts), charges


@dataclasses.dataclass(frozen=True)
class Hazards:
  """One model for each cost, or none. The state is a tuple, or None."""

  model: HazardModel | None
  policy: PolicyNetwork

  @classmethod
  def of(
    cls, model: HazardModel | None, policy: PolicyNetwork, limits: Limits
  ) -> 'Hazards':
    """Under a risk, a charge follows from what was spent, so it is no chance event."""
    return cls(None if limits.risk or policy.tabular else model, policy)

  def init(self, key: Key, count: int) -> Tree:
    if not (model := self.model):
      return None
    keys = jax.random.split(jax.random.fold_in(key, 1), count)
    return tuple(model.init(x, self.policy) for x in keys)

  def step(
    self, states: Tree, batch: TrajectoryBatch, charges: Any, key: Key, progress: Any
  ) -> tuple[Tree, jax.Array]:
    """`charges`: [B, T, costs]."""
    if not (model := self.model):
      return None, charges
    key = jax.random.fold_in(key, 1)
    each = [
      model.step(state, self.policy, batch, charges[..., i], key, progress)
      for i, state in enumerate(states)
    ]
    return tuple(x for x, _ in each), jnp.stack([x for _, x in each], axis=-1)


def _inputs(policy: PolicyNetwork, features: Features, actions: Any) -> Features:
  if actions is None:
    actions = zeros_like_spec(policy.spec.actions, (1,))
  return policy.with_raw_actions(features, policy.to_raw_actions(actions))
