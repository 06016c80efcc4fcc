"""CPO's step: the best one inside a trust region and under a linear constraint.

    maximise g.x    subject to    c + b.x <= 0    and    x.Hx / 2 <= max_kl

See Achiam et al. 2017, "Constrained Policy Optimization", section 6. Here g is the
gradient of the objective, not of a loss, so r has the opposite sign to the paper's.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, runtime_checkable

import jax
import jax.numpy as jnp

from acmelike.components import Count, NonNegative, component


class LocalProblem(NamedTuple):
  """The problem above. Vectors are flat, with one entry for each policy weight."""

  g: jax.Array  # The gradient of the reward surrogate.
  b: jax.Array  # The gradient of the cost surrogate.
  c: jax.Array  # The cost over the limit, for each step: negative when feasible.
  fisher_product: Callable[[jax.Array], jax.Array]  # x -> Hx, without damping.
  max_kl: float


class Proposal(NamedTuple):
  """A step, and how it came about.

  | case | meaning                         | step                     |
  |------|---------------------------------|--------------------------|
  | 4    | feasible, with no cost gradient | TRPO's                   |
  | 3    | the whole region is feasible    | TRPO's                   |
  | 2    | feasible, boundary within reach | the dual's solution      |
  | 1    | infeasible, repairable          | the dual's solution      |
  | 0    | the whole region is infeasible  | straight down the cost   |
  """

  step: jax.Array
  case: jax.Array
  kl_multiplier: Any = 0.0  # The dual's lambda.
  cost_multiplier: Any = 0.0  # The dual's nu.


@runtime_checkable
class StepSolver(Protocol):
  def __call__(self, problem: LocalProblem) -> Proposal:
    """Solves the problem, or where it has no solution, lowers the cost the most."""


@component
class ConjugateGradientSolver:
  """Solves the problem in closed form, from H^-1 g and H^-1 b.

  Attributes:
    iterations: of conjugate gradient, for each of the two.
    damping: added to the diagonal of H.
  """

  iterations: Count = 10
  damping: NonNegative = 0.1

  def __call__(self, problem: LocalProblem) -> Proposal:
    def product(x: jax.Array) -> jax.Array:
      return problem.fisher_product(x) + self.damping * x

    (v, w), (h_v, h_w) = jax.lax.map(
      lambda y: conjugate_gradient(product, y, self.iterations),
      jnp.stack([problem.g, problem.b]),
    )
    # v.Hv rather than g.v, which keeps q s >= r^2 however inexact v and w are.
    return closed_form_step(problem, v, w, q=v @ h_v, r=w @ h_v, s=w @ h_w)


def conjugate_gradient(
  product: Callable[[jax.Array], jax.Array], y: jax.Array, iterations: int
) -> tuple[jax.Array, jax.Array]:
  """Returns x with Hx close to y, and Hx, which comes free. Gives 0 for y = 0."""

  def unfinished(carry: Any) -> jax.Array:
    i, _, residual, _ = carry
    return (i < iterations) & (residual @ residual > 1e-10 * (y @ y))

  def improve(carry: Any) -> Any:
    i, x, residual, direction = carry
    image = product(direction)
    size = _ratio(residual @ residual, direction @ image)
    after = residual - size * image
    kept = (after @ after) / (residual @ residual)
    return i + 1, x + size * direction, after, after + kept * direction

  start = (0, jnp.zeros_like(y), y, y)
  _, x, residual, _ = jax.lax.while_loop(unfinished, improve, start)
  return x, y - residual


def closed_form_step(
  problem: LocalProblem,
  v: jax.Array,
  w: jax.Array,
  q: jax.Array,
  r: jax.Array,
  s: jax.Array,
) -> Proposal:
  """The step, given v = H^-1 g, w = H^-1 b, q = v.Hv, r = w.Hv and s = w.Hw.

  Equal to the paper's dual solution (its theorem 2), but it divides by neither c nor
  lambda: if TRPO's step breaks the constraint, go to the boundary along w, and spend
  what remains of the trust region along it.
  """
  c, radius = problem.c, 2 * problem.max_kl
  # Relative to c, so that the unit of cost does not matter.
  has_gradient = radius * s > 1e-12 * c**2 + 1e-30
  r, s = r * has_gradient, s * has_gradient
  gain = q - r * _ratio(r, s)  # The paper's A: what g offers along the boundary.
  slack = radius - c * _ratio(c, s)  # The paper's B: the region left at the boundary.
  in_reach = jnp.where(has_gradient, slack >= 0, c == 0)
  case = jnp.where(
    c < 0,
    jnp.select([in_reach, problem.b @ problem.b > 1e-8], [2, 3], 4),
    jnp.where(in_reach, 1, 0),
  )

  trpo_size = _root_ratio(radius, q)
  takes_trpo = (case >= 3) | ((case > 0) & (c + trpo_size * r <= 0))
  along = jnp.where(gain > 1e-5 * q, _root_ratio(slack, gain), 0)
  boundary_step = -_ratio(c, s) * w + along * (v - _ratio(r, s) * w)
  recovery_step = -_root_ratio(radius, s) * w

  choice = [case == 0, takes_trpo]
  lambda_ = _root_ratio(gain, slack)
  return Proposal(
    step=jnp.select(choice, [recovery_step, trpo_size * v], boundary_step),
    case=case,
    kl_multiplier=jnp.select(choice, [0.0, _root_ratio(q, radius)], lambda_),
    cost_multiplier=jnp.select(choice, [0.0, 0.0], _ratio(lambda_ * c + r, s)),
  )


def _ratio(x: Any, y: Any) -> jax.Array:
  """x / y, and 0 where y <= 0. No NaN arises, even in a branch that is dropped."""
  return jnp.where(y <= 0, 0, x / jnp.where(y <= 0, 1, y))


def _root_ratio(x: Any, y: Any) -> jax.Array:
  return jnp.sqrt(_ratio(jnp.maximum(x, 0), y))
