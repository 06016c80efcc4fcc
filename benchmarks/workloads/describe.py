"""Reads a recipe's settings, so that the peers follow it when it is tuned."""

from typing import Any

import gin
import jax

from acmelike.experiment import Experiment
from acmelike.experiment.configuration import configured
from acmelike.learners import CPOLearner, PPOLearner
from workloads import protocol


def describe(recipe: str, bindings: list[str]) -> protocol.Json:
  with configured([recipe], bindings):
    experiment = Experiment()
    parts = experiment.phase.build()
    learner = parts.loop.learner
    torsos = {x: gin.get_bindings(f'{x}/MLPTorso') for x in ('policy', 'value')}
    return {
      'num_envs': parts.loop.source.num_envs,
      'batch': parts.loop.source.steps_per_call,
      'episodes': experiment.evaluator.episodes,
      'policy_sizes': torsos['policy']['hidden_sizes'],
      'value_sizes': torsos['value']['hidden_sizes'],
      'activation': torsos['policy']['activation'].__name__,
      'initial_log_std': learner.policy.initial_log_std,
      'normalize_observations': learner.policy.normalize_observations,
      **(_cpo(learner) if isinstance(learner, CPOLearner) else _ppo(learner)),
    }


def _ppo(learner: PPOLearner) -> protocol.Json:
  return {
    **_descent(learner),
    'parameters': _count_parameters(learner.policy, learner.value_network),
    'clip_epsilon': learner.clip_epsilon,
    'entropy_cost': learner.entropy_cost,
    'value_cost': learner.value_cost,
    'normalize_rewards': learner.normalize_rewards,
  }


def _cpo(learner: CPOLearner) -> protocol.Json:
  region, critics = learner.trust_region, (learner.critic, learner.cost_critic)
  if _descent(critics[0]) != _descent(critics[1]):
    raise ValueError('OmniSafe cannot fit its two critics in different ways.')
  return {
    **_descent(learner.critic),
    'parameters': _count_parameters(learner.policy, *(x.network for x in critics)),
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
    'learning_rate': part.optimizer.learning_rate,
    'max_gradient_norm': part.optimizer.max_gradient_norm,
    'discount': part.advantage_estimator.discount,
    'lambda': part.advantage_estimator.lambda_,
  }


def _count_parameters(policy: Any, *critics: Any) -> int:
  def weights() -> list[Any]:
    key, features = jax.random.key(0), policy.blank_features()
    return [policy.init(key).weights, *(x.init(key, features) for x in critics)]

  return sum(x.size for x in jax.tree.leaves(jax.eval_shape(weights)))


if __name__ == '__main__':
  protocol.serve(describe)
