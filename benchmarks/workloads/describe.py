"""Reads a recipe's settings, so that the peers follow it when it is tuned.

`batch` and `gradient_steps` are those of one iteration. `flop` is for each environment
step, or offline for each update: the networks' products, counting a pass forward as
one, a pass back to the inputs as one more, and the weights' gradient as a third.
The first layer's pass back counts too, though it is seldom needed. `product` is the
shape of the largest. Neither counts convolutions.
"""

from collections.abc import Sequence
from typing import Any

import gin
import jax

from acmelike import learners
from acmelike.experiment import Experiment
from acmelike.runs.configuration import configured
from workloads import protocol


def describe(recipe: str, bindings: list[str]) -> protocol.Json:
  with configured([recipe], bindings):
    experiment = Experiment()
    loop = experiment.phase.build(experiment.load_data()).loop
    policy = loop.learner.policy
    torsos = {x: gin.get_bindings(f'{x}/MLPTorso') for x in ('policy', 'value')}
    settings = {
      'agent': type(loop.learner).__name__.removesuffix('Learner'),
      'num_envs': getattr(loop.source, 'num_envs', 0),
      'batch': getattr(loop.source, 'steps_per_call', 0),
      'episodes': experiment.evaluator.episodes or experiment.evaluator.pure_episodes,
      'policy_sizes': torsos['policy']['hidden_sizes'],
      'value_sizes': torsos['value']['hidden_sizes'],
      'activation': torsos['policy']['activation'].__name__,
      'initial_log_std': policy.initial_log_std,
      'normalize_observations': policy.normalize_observations,
      'simulator': gin.get_bindings('make_environment').get('kwargs'),
    }
    state = jax.eval_shape(loop.learner.init, jax.random.key(0))
    if isinstance(loop.learner, learners.PPOLearner):
      settings |= _ppo(loop.learner, state, settings['batch'])
    elif isinstance(loop.learner, learners.CPOLearner):
      settings |= _cpo(loop.learner, state)
    else:
      settings |= _from_replay(loop, state)
    return settings


def _ppo(learner: learners.PPOLearner, state: Any, batch: int) -> protocol.Json:
  passes = 1 + 3 * learner.num_epochs
  networks = [(state.policy.weights, passes), (state.critic, passes)]
  return {
    **_descent(learner),
    **_arithmetic(networks, rows=batch // learner.num_minibatches, rows_each=1),
    'clip_epsilon': learner.clip_epsilon,
    'entropy_cost': learner.entropy_cost,
    'value_cost': learner.value_cost,
    'normalize_rewards': learner.normalize_rewards,
  }


def _cpo(learner: learners.CPOLearner, state: Any) -> protocol.Json:
  region = learner.trust_region
  if _descent(learner.critic) != _descent(learner.cost_critic):
    raise ValueError('OmniSafe cannot fit its two critics in different ways.')
  networks = state.policy, state.critic, state.cost_critic
  return {
    **_descent(learner.critic),
    'parameters': _count_parameters([x.weights for x in networks]),
    'cost_limit': learner.cost_limit,
    'max_kl': region.max_kl,
    'fisher_fraction': region.fisher_fraction,
    'cg_iterations': region.step_solver.iterations,
    'cg_damping': region.step_solver.damping,
  }


def _descent(part: Any) -> protocol.Json:
  return {
    'epochs': part.num_epochs,
    'minibatches': part.num_minibatches,
    'gradient_steps': part.num_epochs * part.num_minibatches,
    'learning_rate': part.optimizer.learning_rate,
    'max_gradient_norm': part.optimizer.max_gradient_norm,
    'discount': part.advantage_estimator.discount,
    'lambda': part.advantage_estimator.lambda_,
  }


def _from_replay(loop: Any, state: Any) -> protocol.Json:
  learner, rows, updates = (
    loop.learner,
    loop.table.batch_size,
    loop.updates_per_iteration,
  )
  steps = getattr(loop.source, 'steps_per_call', updates)
  optimizer = getattr(learner, 'optimizer', None) or learner.policy_optimizer
  return {
    **_arithmetic(_passes(learner, state), rows, rows_each=rows * updates / steps),
    'discount': gin.get_bindings('NStepAdder')['discount'],
    'gradient_steps': updates,
    'replay_batch': rows,
    'capacity': getattr(loop.table, 'max_size', None),
    'learning_rate': optimizer.learning_rate,
    'max_gradient_norm': optimizer.max_gradient_norm,
    'target_every': getattr(learner, 'target_every', None),
    'policy_every': getattr(learner, 'policy_every', 1),
    'batch_norm': getattr(getattr(learner, 'critic', None), 'batch_norm', False),
  }


def _passes(learner: Any, state: Any) -> list[tuple[Any, float]]:
  """Each network, and the passes of an update through it or its target."""
  match learner:
    case learners.DQNLearner():
      return [(state.target, 4 + learner.double)]
    case learners.SACLearner():
      # With batch norm, the next inputs take the passes back too.
      share, fitting = 1 / learner.policy_every, 6 if learner.critic.batch_norm else 4
      policy = state.policy.weights, 1 + 3 * share
      return [policy, (state.critic.weights, fitting + 2 * share)]
    case learners.IQLLearner():
      value, q = state.critics.value, state.critics.q.weights
      return [(state.policy.weights, 3), (value, 5), (q, 4)]
    case learners.TD3Learner() | learners.TD3BCLearner():
      share, (first, second) = 1 / learner.policy_every, state.critic.weights
      policy = state.policy.weights, 1 + 3 * share
      return [policy, (first, 4 + 2 * share), (second, 4)]
  raise ValueError(f'No peer is set up for a {type(learner).__name__}.')


def _arithmetic(
  networks: Sequence[tuple[Any, float]], rows: int, rows_each: float
) -> protocol.Json:
  matrices = [
    (x, passes) for net, passes in networks for x in jax.tree.leaves(net) if x.ndim == 2
  ]
  return {
    'parameters': _count_parameters([network for network, _ in networks]),
    'flop': rows_each * sum(2 * x.size * passes for x, passes in matrices),
    'product': [rows, *max((x for x, _ in matrices), key=lambda x: x.size).shape],
  }


def _count_parameters(networks: Any) -> int:
  return sum(x.size for x in jax.tree.leaves(networks))


if __name__ == '__main__':
  protocol.serve(describe)
