"""Learned Policy Gradient's meta-gradient (Oh et al. 2020, equations 3 and 4)."""

import dataclasses
import functools
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
import optax

from acmelike.components import Count, NonNegative, component
from acmelike.core import Key, Mean, Metrics, Sample, Step, Tree, across
from acmelike.core.batching import agents_at_once
from acmelike.core.compiling import run_once
from acmelike.core.trees import all_finite
from acmelike.errors import UsageError
from acmelike.learners.common import trajectories
from acmelike.learners.meta.rule_agent import RuleAgent, RuleAgentState
from acmelike.maths import Optimizer


class Window(NamedTuple):
  """A stretch of one agent's life: K updates, and the rollout that evaluates them."""

  agent: RuleAgentState  # Before the first update.
  rollouts: Step  # [K + 1, B, T, ...]
  advantages: Any  # [B * T], of the last rollout.
  weight: Any  # 0 for an agent that diverged, whose other leaves are then blank.


class MetaState(NamedTuple):
  weights: Tree
  optimizer: Tree
  updates: jax.Array


@component
class LPGLearner:
  """Recomputes each agent's K updates, and backpropagates through them the loss

      -mean(log pi_K(a | s) A) - b0 H(pi) - b1 H(y)
        + b2 mean pi_hat^2 + b3 mean |y_hat|^2

  The sampled steps are constants. Its parameters are the rule's weights.

  Attributes:
    agent: the source's.
    entropy_cost: b0. The four regularisers are means over the K updates.
    prediction_entropy_cost: b1.
    policy_target_cost: b2.
    prediction_target_cost: b3.
    chunk_size: the agents that are differentiated at once, which bounds the memory.
      By default, what suits the device.
  """

  agent: RuleAgent
  num_updates: Count
  optimizer: Optimizer = dataclasses.field(
    default_factory=lambda: Optimizer(1e-4, max_gradient_norm=0.5)
  )
  entropy_cost: NonNegative = 0.05
  prediction_entropy_cost: NonNegative = 0.001
  policy_target_cost: NonNegative = 0.005
  prediction_target_cost: NonNegative = 0.001
  chunk_size: Count | None = None

  def __post_init__(self) -> None:
    _require_smooth_at_zero('policy_optimizer', self.agent.policy_optimizer)
    _require_smooth_at_zero('prediction_optimizer', self.agent.prediction_optimizer)

  def init(self, key: Key) -> MetaState:
    weights = self.agent.rule.init(key)
    return MetaState(weights, self.optimizer.init(weights), jnp.int32(0))

  def params(self, state: MetaState) -> Tree:
    return state.weights

  def learning_rate_at(self, updates: int) -> float:
    return self.optimizer.rate_at(updates / self.num_updates)

  def step(
    self, state: MetaState, sample: Sample[Window], key: Key
  ) -> tuple[MetaState, Metrics, None]:
    if not isinstance(sample.data, Window):
      raise UsageError('LPGLearner needs the items of a MetaGradientSource.')
    gradient, metrics = self.gradient(state.weights, sample.data)
    weights, optimizer = self.optimizer.step(
      state.weights, state.optimizer, gradient, state.updates / self.num_updates
    )
    return MetaState(weights, optimizer, state.updates + 1), metrics, None

  def gradient(self, weights: Tree, windows: Window) -> tuple[Tree, Metrics]:
    """Of the mean loss of the windows, whose leaves are [agents, ...]."""
    count, steps_each = windows.advantages.shape
    size = min(self.chunk_size or agents_at_once(steps_each), count)

    def chunk_sums(weights: Tree, start: jax.Array) -> tuple[jax.Array, Tree]:
      # The last chunk reaches back, rather than be padded, and skips what is done.
      first = jnp.minimum(start, count - size)
      chunk = jax.tree.map(
        lambda x: jax.lax.dynamic_slice_in_dim(x, first, size), windows
      )
      mask = chunk.weight * (first + jnp.arange(size) >= start)
      results = jax.vmap(self.loss, in_axes=(None, 0))(weights, chunk)
      loss, metrics = jax.tree.map(lambda x: jnp.sum(mask * x), results)
      return loss, (metrics, mask.sum())

    def add_chunk(total: Tree, start: jax.Array) -> tuple[Tree, Tree]:
      sums = jax.grad(chunk_sums, has_aux=True)(weights, start)
      is_finite = all_finite(sums)
      gradient, rest = jax.tree.map(lambda x: jnp.where(is_finite, x, 0), sums)
      return jax.tree.map(jnp.add, total, gradient), (rest, ~is_finite)

    zeros = jax.tree.map(jnp.zeros_like, weights)
    with across.alone():  # Each agent learns from its own rollouts.
      total, per_chunk = jax.lax.scan(add_chunk, zeros, jnp.arange(0, count, size))
    total, ((metrics, agents), dropped) = across.total(
      (total, jax.tree.map(jnp.sum, per_chunk))
    )
    gradient = jax.tree.map(lambda x: x / jnp.maximum(agents, 1), total)
    return gradient, {
      **{name: Mean(value, agents) for name, value in metrics.items()},
      'gradient_norm': optax.tree.norm(gradient),
      'warning/a_chunk_with_no_finite_gradient_was_left_out': Mean(dropped, dropped),
    }

  def loss(self, weights: Tree, window: Window) -> tuple[jax.Array, Metrics]:
    """Of one agent's window."""
    make_batch = functools.partial(trajectories.make_batch, self.agent.policy)

    def update(state: RuleAgentState, steps: Step) -> tuple[RuleAgentState, Tree]:
      batch = make_batch(state.policy, steps)
      state, targets = self.agent.update(weights, state, batch)
      return state, self.agent.regularizers(state, batch, targets)

    earlier = jax.tree.map(lambda x: x[:-1], window.rollouts)
    state, metrics = jax.lax.scan(update, window.agent, earlier)
    last = make_batch(state.policy, jax.tree.map(lambda x: x[-1], window.rollouts))
    log_probs = self.agent.log_probs(state.policy.weights, last)
    chex.assert_equal_shape([log_probs, window.advantages])
    means = jax.tree.map(jnp.mean, metrics)
    advantages = trajectories.standardize(window.advantages)
    means['policy_loss'] = -jnp.mean(log_probs * advantages)
    loss = (
      means['policy_loss']
      - self.entropy_cost * means['entropy']
      - self.prediction_entropy_cost * means['prediction_entropy']
      + self.policy_target_cost * means['policy_target_size']
      + self.prediction_target_cost * means['prediction_target_size']
    )
    return loss, means


def _require_smooth_at_zero(name: str, optimizer: Optimizer) -> None:
  def stepped(gradient: jax.Array) -> jax.Array:
    weights = jnp.ones(1)
    return optimizer.step(weights, optimizer.init(weights), gradient)[0].sum()

  if not run_once(lambda: all_finite(jax.grad(stepped)(jnp.zeros(1)))):
    raise UsageError(
      f'The meta-gradient of RuleAgent.{name} is NaN wherever a weight has no '
      'gradient. For Adam, bind optax.adam.eps_root = 1e-12; or use optax.sgd.'
    )
