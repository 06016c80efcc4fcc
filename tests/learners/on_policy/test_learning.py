"""Every learner learns, on tasks whose answers are known."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from dm_env import specs
from scipy import optimize

from acmelike import component, core, learners, maths, testing
from acmelike.environments import TimeLimit
from acmelike.networks import MLPTorso, ValueNetwork
from tests import fakes

pytestmark = pytest.mark.usefixtures('optimized')

SMALL = functools.partial(MLPTorso, (32,))
STATES, ACTIONS, HORIZON = 4, 3, 8
_rng = np.random.default_rng(0)
MOVES = _rng.dirichlet(np.full(STATES, 0.5), size=(STATES, ACTIONS))  # [S, A, S]
REWARDS = np.sort(_rng.random((STATES, ACTIONS)), axis=1) * [0.1, 1, 1]
COSTS = np.sort(_rng.random((STATES, ACTIONS)), axis=1) * [0, 1, 1]
LIMIT = 2.0


@component
class ConstrainedMDP:
  """A random MDP, in which the actions that pay more cost more."""

  def observation_spec(self):
    return specs.BoundedArray((2,), np.int32, 0, [STATES - 1, HORIZON])

  def action_spec(self):
    return specs.DiscreteArray(ACTIONS, np.int32)

  def cost_spec(self):
    return specs.Array((), np.float32)

  def reset(self, key):
    return jnp.zeros(2, int), core.restart(jnp.zeros(2, int))

  def step(self, state, action, key):
    s, t = state
    moves, rewards, costs = (jnp.array(x)[s, action] for x in (MOVES, REWARDS, COSTS))
    state = jnp.array([jax.random.choice(key, STATES, p=moves), t + 1])
    return state, core.transition(
      rewards, state, cost=costs, terminated=t + 1 == HORIZON
    )


def best_return(limit):
  """A linear program over the probabilities of each (time, state, action)."""
  leaving = np.kron(np.eye(HORIZON * STATES), np.ones(ACTIONS))
  arriving = np.kron(np.eye(HORIZON, k=-1), MOVES.reshape(-1, STATES).T)
  return -optimize.linprog(
    -np.tile(REWARDS.ravel(), HORIZON),
    A_ub=[np.tile(COSTS.ravel(), HORIZON)],
    b_ub=[limit],
    A_eq=leaving - arriving,
    b_eq=np.eye(HORIZON * STATES)[0],
  ).fun


def exact_totals(policy, params):
  grid = np.array([[s, t] for t in range(HORIZON) for s in range(STATES)], np.int32)
  logits = policy.apply(params.weights, policy.features(params, grid)).logits
  chances, totals = np.eye(STATES)[0], np.zeros(2)
  for pi in np.array(jax.nn.softmax(logits)).reshape(HORIZON, STATES, ACTIONS):
    joint = chances[:, None] * pi
    totals += [(joint * REWARDS).sum(), (joint * COSTS).sum()]
    chances = np.einsum('sa,san->n', joint, MOVES)
  return totals


def critic(discount):
  estimator = learners.GAE(discount, 0.8)
  return learners.Critic(
    ValueNetwork(SMALL), estimator, maths.Optimizer(3e-3), num_epochs=1
  )


def ppo(policy, num_updates, discount=1.0, **options):
  return learners.PPOLearner(
    policy,
    num_updates,
    ValueNetwork(SMALL),
    learners.GAE(discount, 0.8),
    maths.Optimizer(3e-3, schedule=maths.linear_decay),
    num_epochs=1,
    **options,
  )


def trpo(policy, num_updates, discount=1.0):
  return learners.TRPOLearner(policy, num_updates, critic=critic(discount))


def cpo(policy, num_updates):
  region = learners.TrustRegion(fisher_fraction=0.1)
  return learners.CPOLearner(
    policy,
    num_updates,
    LIMIT,
    trust_region=region,
    critic=critic(1.0),
    cost_critic=critic(1.0),
  )


def lagrangian(multiplier):
  # On a linear program, policy and multiplier circle unless entropy damps them,
  # and standardised advantages would keep moving the multiplier's target.
  raw = {'normalize_advantages': False, 'normalize_rewards': False}
  damped = functools.partial(ppo, entropy_cost=0.04, **raw)
  return functools.partial(
    learners.LagrangianLearner,
    cost_limit=LIMIT,
    multiplier=multiplier,
    cost_critic=critic(1.0),
    make_ppo=damped,
  )


def results(make_learner, iterations):
  """The exact return and cost after training, for three seeds."""
  policy = fakes.make_policy(ConstrainedMDP(), torso=SMALL)
  loop = fakes.make_loop(
    ConstrainedMDP(), make_learner(policy, iterations), 256, HORIZON
  )
  for seed in range(3):
    state = loop.run(loop.init(jax.random.key(seed)), iterations)
    yield exact_totals(policy, loop.params(state))


def test_the_limit_binds_and_a_uniform_policy_is_not_good_enough():
  policy = fakes.make_policy(ConstrainedMDP(), torso=SMALL)
  total_reward, cost = exact_totals(policy, jax.jit(policy.init)(jax.random.key(0)))
  assert cost > 1.1 * LIMIT or total_reward < 0.9 * best_return(LIMIT)
  assert best_return(LIMIT) < 0.8 * best_return(100)


@pytest.mark.parametrize(
  'make_learner', [ppo, pytest.param(trpo, marks=pytest.mark.slow)]
)
def test_unconstrained_learners_reach_the_optimum_and_break_the_limit(make_learner):
  for total_reward, cost in results(make_learner, 200):
    assert total_reward > 0.95 * best_return(100)
    assert cost > 1.5 * LIMIT


@pytest.mark.parametrize(
  ('make_learner', 'iterations'),
  [
    (cpo, 100),
    (
      lagrangian(
        learners.GradientMultiplier(
          optimizer=maths.Optimizer(0.015, optax.sgd, maths.linear_decay)
        )
      ),
      400,
    ),
    (lagrangian(learners.PIDMultiplier(0.5, 0.025, 0.05, smoothing=0.5)), 400),
  ],
  ids=['cpo', 'ppo_lagrangian', 'pid_lagrangian'],
)
def test_constrained_learners_come_close_to_the_linear_program(
  make_learner, iterations
):
  for total_reward, cost in results(make_learner, iterations):
    print(f'return {total_reward:.3f} of {best_return(LIMIT):.3f}, cost {cost:.3f}')
    assert total_reward == pytest.approx(best_return(LIMIT), rel=0.1)
    assert cost == pytest.approx(LIMIT, rel=0.1)


@pytest.mark.parametrize('make_learner', [ppo, trpo])
def test_under_a_time_limit_the_value_of_reward_one_is_the_endless_sum(make_learner):
  """Were the limit taken for termination, the value would be under 3."""
  environment = TimeLimit(testing.Treadmill(), 5)
  learner = make_learner(
    fakes.make_policy(environment, torso=SMALL), 1000, discount=0.9
  )
  loop = fakes.make_loop(environment, learner)
  state, _ = loop.report(loop.run(loop.init(jax.random.key(0)), 900))
  _, metrics = loop.report(loop.run(state, 50))
  assert metrics['learner/value'] == pytest.approx(1 / (1 - 0.9), rel=0.01)
  assert metrics['train/return'] == 5
