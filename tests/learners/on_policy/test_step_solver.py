"""CPO's step against SciPy's solution of the primal problem."""

import collections

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize

from acmelike.learners import ConjugateGradientSolver, LocalProblem
from acmelike.learners.on_policy.step_solver import conjugate_gradient

MAX_KL = 0.01
SOLVER = ConjugateGradientSolver(iterations=30, damping=0.0)
H2, G2 = [[2, 0.5], [0.5, 1]], [1, 0.5]
H3, G3 = [[2, 0.5, 0], [0.5, 1, 0.2], [0, 0.2, 3]], [1, -1, 0.5]


@jax.jit
def _solve(h, g, b, c):
  return SOLVER(LocalProblem(g, b, c, lambda x: h @ x, MAX_KL))


def solve(*problem):
  return _solve(*(jnp.array(x, float) for x in problem))


def scipy_step(h, g, b, c):
  """SLSQP on the primal; where that has no solution, on the least cost."""
  h, g, b = (np.array(x, float) for x in (h, g, b))
  region = {
    'type': 'ineq',
    'fun': lambda x: MAX_KL - x @ h @ x / 2,
    'jac': lambda x: -h @ x,
  }
  limit = {'type': 'ineq', 'fun': lambda x: -c - b @ x, 'jac': lambda x: -b}

  def minimize(slope, constraints):
    return optimize.minimize(
      lambda x: slope @ x,
      np.full(len(g), 1e-3),
      jac=lambda x: slope,
      constraints=constraints,
      method='SLSQP',
      options={'ftol': 1e-14, 'maxiter': 500},
    ).x

  safest = minimize(b, [region])
  return safest if c + b @ safest > 0 else minimize(-g, [region, limit])


@pytest.mark.parametrize(
  ('b', 'c', 'case', 'step', 'lambda_', 'nu'),
  [
    ([0, 0], -0.1, 4, [0.080178, 0.053452], 5.34522, 0),
    ([0.2, 1], -0.5, 3, [0.080178, 0.053452], 5.34522, 0),
    ([0.2, 1], -0.1, 2, [0.080178, 0.053452], 5.34522, 0),
    ([0.2, 1], -0.02, 2, [0.1, 0], 4.73684, 0.26316),
    ([0.2, 1], 0, 1, [0.104257, -0.020851], 4.69157, 0.35326),
    ([0.2, 1], 0.05, 1, [0.106016, -0.071203], 4.99807, 0.59094),
    ([-1, 0.2], 0.05, 1, [0.080178, 0.053452], 5.34522, 0),
    ([0.2, 1], 0.5, 0, [0.023643, -0.149741], 0, 0),
    ([0.5, -1, 1], -0.05, 2, [0.088902, -0.047780, -0.042231], 3.37778, 0.96022),
    ([0.5, -1, 1], 0.1, 1, [0.039032, 0.052194, -0.067323], 3.75138, 1.21850),
  ],
)
def test_reference_steps(b, c, case, step, lambda_, nu):
  h, g = (H2, G2) if len(b) == 2 else (H3, G3)
  proposal = solve(h, g, b, c)
  assert proposal.case == case
  np.testing.assert_allclose(proposal.step, step, atol=1e-5)
  np.testing.assert_allclose(proposal.step, scipy_step(h, g, b, c), atol=1e-5)
  np.testing.assert_allclose(proposal.kl_multiplier, lambda_, atol=1e-4)
  np.testing.assert_allclose(proposal.cost_multiplier, nu, atol=1e-4)


@pytest.mark.parametrize(('x64', 'tolerance'), [(False, 1e-4), (True, 1e-5)])
def test_random_problems_in_every_case(x64, tolerance):
  rng, cases = np.random.default_rng(0), collections.Counter()
  for _ in range(400):
    size = rng.choice([2, 6])
    root = rng.normal(size=(size, size))
    h = root @ root.T + 0.5 * np.eye(size)
    g, b, c = rng.normal(size=size), rng.normal(size=size), rng.normal(scale=0.2)
    if rng.random() < 0.1:
      b, c = 0 * b, -abs(c)
    with jax.enable_x64(x64):
      proposal = solve(h, g, b, c)
    cases[int(proposal.case)] += 1
    np.testing.assert_allclose(proposal.step, scipy_step(h, g, b, c), atol=tolerance)
  assert min(cases[case] for case in range(5)) >= 20


@pytest.mark.parametrize(
  ('g', 'b', 'c', 'case', 'step'),
  [
    (G2, [2, 1], -0.05, 2, [0.01875, 0.0125]),  # Parallel: the shortest optimum.
    ([0, 0], [0.2, 1], 0.05, 1, [0.008152, -0.051630]),
    ([0, 0], [0.2, 1], -0.05, 2, [0, 0]),
    ([0, 0], [0, 0], -0.05, 4, [0, 0]),
    (G2, [0, 0], 0, 1, [0.080178, 0.053452]),
    (G2, [0, 0], 0.05, 0, [0, 0]),
  ],
)
def test_degenerate_problems_never_divide_by_zero(g, b, c, case, step):
  with jax.debug_nans(True), jax.disable_jit():
    proposal = solve(H2, g, b, c)
  assert proposal.case == case
  assert np.isfinite([proposal.kl_multiplier, proposal.cost_multiplier]).all()
  np.testing.assert_allclose(proposal.step, step, atol=1e-5)


@pytest.mark.parametrize('c', [-0.02, 0.05, 0.5])
@pytest.mark.parametrize('unit', [1e-6, 1e6])
def test_the_unit_of_cost_changes_nothing(c, unit):
  scaled = solve(H2, G2, [0.2 * unit, unit], c * unit)
  np.testing.assert_allclose(scaled.step, solve(H2, G2, [0.2, 1], c).step, atol=1e-5)


def test_an_inexact_damped_solution_stays_on_the_edge_of_the_region():
  rng = np.random.default_rng(1)
  root, g = rng.normal(size=(40, 40)), rng.normal(size=40)
  h, b = root @ root.T / 40, g + rng.normal(size=40)
  solver = ConjugateGradientSolver(iterations=3, damping=0.1)
  problem = LocalProblem(
    jnp.array(g), jnp.array(b), jnp.array(0.1), lambda x: h @ x, MAX_KL
  )
  step = np.array(solver(problem).step)
  assert step @ (h + 0.1 * np.eye(40)) @ step / 2 == pytest.approx(MAX_KL, rel=1e-3)


def test_conjugate_gradient_solves_and_returns_the_product():
  h, y = jnp.array(H3), jnp.array(G3)
  x, _ = conjugate_gradient(lambda x: h @ x, y, 10)
  np.testing.assert_allclose(x, np.linalg.solve(h, y), atol=1e-5)
  x, product = conjugate_gradient(lambda x: h @ x, y, 1)
  np.testing.assert_allclose(product, h @ x, atol=1e-6)


@pytest.mark.parametrize(
  ('c', 'step'),
  [
    ([-0.05, -0.02], [0.02, -0.096605, -0.056605]),
    ([0.3, -0.01], [-0.058051, 0.134760, -0.041465]),  # A recovery.
  ],
)
def test_reference_steps_under_two_constraints(c, step):
  found = solve(H3, G3, [[0.5, -1, 1], [1, 0, 0]], c)
  np.testing.assert_allclose(found.step, step, atol=1e-5)


def scipy_step_under_several(h, g, b, c):
  """The optimum; or else the shortest way to meet them all, cut to the region."""
  limits = {'type': 'ineq', 'fun': lambda x: -c - b @ x, 'jac': lambda x: -b}
  region = {
    'type': 'ineq',
    'fun': lambda x: MAX_KL - x @ h @ x / 2,
    'jac': lambda x: -h @ x,
  }

  def minimize(f, start, *constraints):
    options = {'ftol': 1e-14, 'maxiter': 500}
    return optimize.minimize(
      f, start, jac=True, constraints=constraints, method='SLSQP', options=options
    ).x

  nearest = minimize(lambda x: (x @ h @ x / 2, h @ x), 0 * g, limits)
  if (kl := nearest @ h @ nearest / 2) > MAX_KL:
    return nearest * np.sqrt(MAX_KL / kl)
  return minimize(lambda x: (-g @ x, -g), nearest + 1e-4, limits, region)


@pytest.mark.parametrize('count', [2, 3, 6])
def test_random_problems_under_several_constraints(count):
  rng, cases = np.random.default_rng(count), collections.Counter()
  for _ in range(150):
    root, g, b = (rng.normal(size=x) for x in ((8, 8), 8, (count, 8)))
    h, c = root @ root.T + 0.5 * np.eye(8), rng.normal(-0.06, 0.15, count)
    if rng.random() < 0.2:  # Parallel, or opposed with room between them.
      b[1], c[1] = (
        (2 * b[0], c[1]) if rng.random() < 0.5 else (-b[0], -abs(c[0]) - 0.01)
      )
    units = 10 ** rng.uniform(-4, 4, count)
    proposal = solve(h, g, b * units[:, None], c * units)
    cases[int(proposal.case)] += 1
    expected = scipy_step_under_several(h, g, b, c)
    np.testing.assert_allclose(proposal.step, expected, atol=2e-4)
    if proposal.case:  # The multipliers make the Lagrangian stationary.
      pull = (
        proposal.kl_multiplier * h @ expected + (proposal.cost_multiplier * units) @ b
      )
      np.testing.assert_allclose(pull, g, atol=0.03 * (1 + proposal.kl_multiplier))
  assert min(cases[0], cases[1], cases[2]) >= 5


def test_constraints_that_contradict_each_other_give_no_step():
  proposal = solve(H2, G2, [[1, 0], [-1, 0]], [0.05, 0.05])
  assert proposal.case == 0 and not proposal.step.any()
