"""CPO's step: the best one inside a trust region and under linear constraints.

    maximise g.x    subject to    c + b.x <= 0    and    x.Hx / 2 <= max_kl

See Achiam et al. 2017, "Constrained Policy Optimization", section 6. Here g is the
gradient of the objective, not of a loss, so r has the opposite sign to the paper's.
"""

import itertools
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, runtime_checkable

import jax
import jax.numpy as jnp
import numpy as np

from acmelike.components import Count, NonNegative, component

_TINY = 2e-5  # Beside 1, to which all is scaled.


class LocalProblem(NamedTuple):
  """The problem above. Vectors are flat, with one entry for each policy weight.

  With named costs, `b` and `c` have a first axis with an entry for each.
  """

  g: jax.Array  # The gradient of the reward surrogate.
  b: jax.Array  # The gradient of the cost surrogate.
  c: jax.Array  # The cost over the limit, for each step: negative when feasible.
  fisher_product: Callable[[jax.Array], jax.Array]  # x -> Hx, without damping.
  max_kl: Any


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
  cost_multiplier: Any = 0.0  # The dual's nu, in the shape of c.
  reach: Any = 0.0  # The most that a step could change each c by; 0 if not known.


@runtime_checkable
class StepSolver(Protocol):
  def __call__(self, problem: LocalProblem) -> Proposal:
    """Solves the problem, or where it has no solution, lowers the cost the most."""


@component
class ConjugateGradientSolver:
  """Solves the problem in closed form, from H^-1 g and each H^-1 b.

  Attributes:
    iterations: of conjugate gradient, for each of those.
    damping: added to the diagonal of H.
  """

  iterations: Count = 10
  damping: NonNegative = 0.1

  def __call__(self, problem: LocalProblem) -> Proposal:
    def product(x: jax.Array) -> jax.Array:
      return problem.fisher_product(x) + self.damping * x

    vectors, images = jax.lax.map(
      lambda y: conjugate_gradient(product, y, self.iterations),
      jnp.vstack([problem.g, problem.b]),
    )
    # v.Hv rather than g.v, which keeps this positive however inexact the vectors are.
    products = vectors @ images.T
    found = closed_form_step(
      (products + products.T) / 2, jnp.ravel(problem.c), problem.max_kl
    )
    nu = found.cost_multiplier.reshape(jnp.shape(problem.c))
    return found._replace(step=found.step @ vectors, cost_multiplier=nu)


def conjugate_gradient(
  product: Callable[[jax.Array], jax.Array], y: jax.Array, iterations: int
) -> tuple[jax.Array, jax.Array]:
  """Returns x with Hx close to y, and Hx, which comes free. Gives 0 for y = 0."""
  unit = jnp.abs(y).max()  # Or squares of tiny costs' gradients would vanish.
  y = _ratio(y, unit)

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
  return unit * x, unit * (y - residual)


def closed_form_step(products: jax.Array, c: jax.Array, max_kl: Any) -> Proposal:
  """The step, as weights of the vectors v = H^-1 g and w_i = H^-1 b_i.

  For each set of constraints that might be active: go by the shortest way p to where
  they hold with equality, and spend what remains of the trust region along them. The
  best such point that breaks no constraint is the optimum. If there is none, recover
  along the shortest p that breaks none. With one cost this is the paper's theorem 2.

  Args:
    products: [1 + m, 1 + m], of those vectors with each other, under H.
    c: [m].
    max_kl: the size of the trust region.
  """
  radius, norms = jnp.sqrt(2 * max_kl), jnp.sqrt(jnp.maximum(products.diagonal(), 0))
  # Relative to c, so that the unit of cost does not matter.
  has_gradient = radius * norms[1:] > 1e-6 * jnp.abs(c) + 1e-18
  inverse = _ratio(jnp.append(True, has_gradient), norms)
  cosines = inverse[:, None] * products * inverse
  r, s, gaps = cosines[0, 1:], cosines[1:, 1:], c * inverse[1:] / radius

  def breaks_none(weights: jax.Array) -> jax.Array:
    slack = _TINY * jnp.maximum(jnp.abs(gaps), 1)
    return (gaps + cosines[1:] @ weights <= slack).all()

  def candidate(active: Any) -> Any:
    matrix = jnp.where(active[:, None] & active, s, jnp.eye(len(c)))
    (y, z), is_regular = _solve(matrix, active * jnp.stack([gaps, r]))
    gain, distance = cosines[0, 0] - r @ z, gaps @ y  # The paper's A, and 1 - its B.
    along = jnp.where(gain > _TINY / 2, _root_ratio(1 - distance, gain), 0)
    p = jnp.append(0, -y)
    x = p + along * jnp.append(1, -z)
    is_feasible = is_regular & (distance <= 1) & breaks_none(x)
    worth = jnp.where(is_feasible, cosines[0] @ x - 1e-6 * distance, -jnp.inf)
    lambda_ = _root_ratio(gain, 1 - distance)
    distance = jnp.where(is_regular & breaks_none(p), distance, jnp.inf)
    return worth, x, lambda_, lambda_ * y + z, distance, p

  sets = np.array(list(itertools.product((False, True), repeat=len(c))))
  worth, x, lambda_, nu, distance, p = jax.vmap(candidate)(sets)
  best, nearest = worth.argmax(), distance.argmin()
  is_solved = jnp.isfinite(worth[best]) & (has_gradient | (c <= 0)).all()
  in_reach = (has_gradient & (gaps >= -1)).any()
  case = jnp.select(
    [~is_solved, (c >= 0).any(), in_reach, has_gradient.any()], [0, 1, 2, 3], 4
  )
  recovery = p[nearest] / jnp.sqrt(jnp.maximum(distance[nearest], 1))
  return Proposal(
    step=jnp.where(is_solved, x[best], recovery) * radius * inverse,
    case=case,
    kl_multiplier=is_solved * lambda_[best] * norms[0] / radius,
    cost_multiplier=is_solved * nu[best] * norms[0] * inverse[1:],
    reach=radius * norms[1:],
  )


def _solve(matrix: jax.Array, sides: jax.Array) -> tuple[jax.Array, jax.Array]:
  """Each of `sides` [k, m] over a matrix of cosines, and whether that is regular.

  By elimination, whose pivots show that. Batched LAPACK calls can deadlock XLA.
  """
  rows, is_regular = jnp.hstack([matrix, sides.T]), jnp.bool_(True)
  for i in range(len(matrix)):
    is_regular &= rows[i, i] > _TINY / 2
    row = is_regular * _ratio(rows[i], rows[i, i])
    rows = (rows - rows[:, i, None] * row).at[i].set(row)
  return rows[:, len(matrix) :].T, is_regular


def _ratio(x: Any, y: Any) -> jax.Array:
  """x / y, and 0 where y <= 0. No NaN arises, even in a branch that is dropped."""
  return jnp.where(y <= 0, 0, x / jnp.where(y <= 0, 1, y))


def _root_ratio(x: Any, y: Any) -> jax.Array:
  return jnp.sqrt(_ratio(jnp.maximum(x, 0), y))
