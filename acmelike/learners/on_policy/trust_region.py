"""One policy step inside a KL trust region, as TRPO and CPO both take it."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree

from acmelike.components import Fraction, NonNegative, Positive, component
from acmelike.core import Key, Metrics, Tree, across
from acmelike.core.trees import take
from acmelike.errors import UsageError
from acmelike.learners.common import trajectories
from acmelike.learners.common.trajectories import TrajectoryBatch, when
from acmelike.learners.on_policy.line_search import BacktrackingLineSearch, LineSearch
from acmelike.learners.on_policy.step_solver import (
  ConjugateGradientSolver,
  LocalProblem,
  Proposal,
  StepSolver,
)
from acmelike.maths import Schedule, no_decay
from acmelike.networks import Distribution, PolicyNetwork

_FEWEST_SEQUENCES = 8  # Of a Fisher subsample: the steps of one are much alike.


class Surrogates(NamedTuple):
  """A new policy's change from the old, with rho = pi(a | s) / pi_old(a | s)."""

  reward: jax.Array  # mean((rho - 1) * advantage)
  cost: jax.Array  # mean((rho - 1) * cost advantage)
  kl: jax.Array  # mean KL(pi_old || pi)


def is_acceptable(
  change: Surrogates, c: jax.Array, case: jax.Array, max_kl: Any
) -> jax.Array:
  """The line search's test. An infeasible policy (cases 0 and 1) may lose reward."""
  return (
    jnp.isfinite(ravel_pytree(change)[0]).all()
    & (change.kl <= max_kl)
    & (change.cost <= jnp.maximum(-c, 0)).all()
    & ((change.reward >= 0) | (case < 2))
  )


def make_fisher_product(
  distribution_at: Callable[[jax.Array], Distribution], theta: jax.Array
) -> Callable[[jax.Array], jax.Array]:
  """x -> Hx, where H is the Hessian at theta of the mean KL from the policy at theta.

  There H = J'MJ, with J the network's Jacobian and M the KL's Hessian in the
  distribution's own parameters. All products share one forward pass.
  """
  old: Any
  old, forward = jax.linearize(distribution_at, theta)
  backward = jax.linear_transpose(forward, theta)
  _, curvature = jax.linearize(jax.grad(lambda new: old.kl(new).mean()), old)
  return lambda x: across.mean(backward(curvature(forward(x)))[0])


@component
class TrustRegion:
  """Linearises the surrogates, solves for a step, and searches along it.

  Attributes:
    max_kl: the largest mean KL of one update, in nats.
    schedule: a factor on `max_kl` over the run.
    saturation_cost: in the objective, on `PolicyNetwork.saturation`.
    saturation_schedule: a factor on that over the run.
    fisher_fraction: the fraction of the batch that estimates the Fisher matrix. With
      memory it is of whole sequences, and at least 8 if there are that many.
  """

  max_kl: Positive = 0.01
  fisher_fraction: Fraction = 1.0
  step_solver: StepSolver = dataclasses.field(default_factory=ConjugateGradientSolver)
  line_search: LineSearch = dataclasses.field(default_factory=BacktrackingLineSearch)
  schedule: Schedule = no_decay
  saturation_cost: NonNegative = 0.0
  saturation_schedule: Schedule = no_decay

  def __post_init__(self) -> None:
    if self.fisher_fraction == 0:
      raise UsageError('TrustRegion.fisher_fraction must be above 0.')

  # A GPU's default rounds products to 10 bits, too few for conjugate gradients.
  @jax.default_matmul_precision('highest')
  def step(
    self,
    policy: PolicyNetwork,
    weights: Tree,
    batch: TrajectoryBatch,
    key: Key,
    *,
    advantages: jax.Array,
    cost_advantages: jax.Array,
    c: jax.Array,
    progress: Any = 0.0,
  ) -> tuple[Tree, Proposal, Metrics]:
    """Raises the reward surrogate, subject to c + the cost surrogate <= 0.

    Advantages are [N], or for several costs [costs, N], with `c` [costs]. If the line
    search finds nothing, the weights stay.
    """
    if policy.precision != 'float32':
      raise UsageError(
        'TRPO and CPO need a float32 policy: conjugate gradients and the line search '
        f'rest on differences that {policy.precision} rounds away. Leave '
        'gin/with/bf16.gin out, or bind only ValueNetwork.precision.'
      )
    max_kl = self.max_kl * self.schedule(progress)
    theta, unravel = ravel_pytree(weights)
    raw_actions = batch.flat.extras['sample']

    def distribution(theta: jax.Array, inputs: Any = batch.inputs) -> Any:
      return trajectories.distribution(policy, unravel(theta), inputs)

    old, pull_back = jax.vjp(distribution, theta)
    old_log_prob = old.log_prob(raw_actions)

    price = self.saturation_cost * self.saturation_schedule(progress)
    # The costs pay it too, or recovery would end exploration.
    cost_std = jnp.sqrt(across.variance(cost_advantages.T))[..., None]

    def surrogates(new: Any) -> Surrogates:
      rho_minus_1 = jnp.expm1(new.log_prob(raw_actions) - old_log_prob)
      fee = price * (policy.saturation(new) - policy.saturation(old))
      return Surrogates(
        reward=jnp.mean(rho_minus_1 * advantages - fee),
        cost=jnp.mean(rho_minus_1 * cost_advantages + cost_std * fee, axis=-1),
        kl=old.kl(new).mean(),
      )

    def gradient(of: Callable[[Surrogates], jax.Array]) -> jax.Array:
      return across.mean(pull_back(jax.grad(lambda new: of(surrogates(new)))(old))[0])

    g = gradient(lambda x: x.reward)
    b = jnp.stack([gradient(lambda x, i=i: x.cost.ravel()[i]) for i in range(c.size)])  # type: ignore[misc]
    b = b.reshape(*c.shape, -1)
    subsample = self._fisher_inputs(batch, key)
    fisher_product = make_fisher_product(lambda x: distribution(x, subsample), theta)
    proposal = self.step_solver(LocalProblem(g, b, c, fisher_product, max_kl))

    def is_good(fraction: jax.Array) -> jax.Array:
      change = across.mean(surrogates(distribution(theta + fraction * proposal.step)))
      return is_acceptable(change, c, proposal.case, max_kl)

    fraction = self.line_search(is_good)
    new_theta = jnp.where(fraction > 0, theta + fraction * proposal.step, theta)
    lag = jnp.abs(old_log_prob - batch.flat.extras['log_prob']).mean()
    change = across.mean(surrogates(distribution(new_theta)))
    metrics = {
      'kl': change.kl,
      'cost_surrogate': change.cost,
      'step_fraction': fraction,
      'entropy': old.entropy().mean(),
      'gradient_norm': jnp.linalg.norm(g),
      'warning/the_batch_is_not_from_the_current_policy': when(lag > 0.01),
    }
    return unravel(new_theta), proposal, metrics

  def _fisher_inputs(self, batch: TrajectoryBatch, key: Key) -> Any:
    if self.fisher_fraction == 1:
      return batch.inputs
    rows = batch.sequences if batch.history else batch.flat
    size = len(rows.reward) * across.count()
    fewest = min(size, _FEWEST_SEQUENCES) if batch.history else 0
    wanted = math.ceil(max(self.fisher_fraction * size, fewest) / across.count())

    def draw(shape: tuple[int]) -> jax.Array:
      if batch.history:  # None twice. Sequences come in no order that matters.
        return (jax.random.randint(key, (), 0, size) + jnp.arange(*shape)) % size
      # At random: a fixed stride could fall in step with the episodes.
      return jax.random.randint(key, shape, 0, size)

    return take(across.all_gather(batch.inputs), across.noise(draw, wanted))
