"""rejax's PPO on gymnax's CartPole, with a recipe's settings."""

from collections.abc import Callable
from typing import Any

import jax
import rejax
from jax.experimental import io_callback
from rejax.evaluate import evaluate

from workloads import protocol

_STRETCHES = 10


def prepare(
  settings: protocol.Json, iterations: int, cold: bool = False
) -> Callable[[], protocol.Json]:
  """Compiles a run. If `cold`, it evaluates once; if not, it times its stretches."""
  stretch = iterations if cold else max(1, iterations // _STRETCHES)
  stopwatch = protocol.Stopwatch()

  def play(ppo: rejax.PPO, state: Any, key: jax.Array) -> jax.Array:
    act = ppo.make_act(state)
    return evaluate(act, key, ppo.env, ppo.env_params, settings['episodes'])[1].mean()

  def mark(ppo: rejax.PPO, state: Any, key: jax.Array) -> None:
    io_callback(stopwatch.mark, None, state.global_step, ordered=True)

  ppo = rejax.PPO.create(
    env='CartPole-v1',
    agent_kwargs={
      'hidden_layer_sizes': settings['policy_sizes'],
      'activation': settings['activation'],
    },
    total_timesteps=iterations * settings['batch'],
    eval_freq=stretch * settings['batch'],
    skip_initial_evaluation=True,
    num_envs=settings['num_envs'],
    num_steps=settings['batch'] // settings['num_envs'],
    num_epochs=settings['epochs'],
    num_minibatches=settings['minibatches'],
    learning_rate=settings['learning_rate'],
    max_grad_norm=settings['max_gradient_norm'] or float('inf'),
    gamma=settings['discount'],
    gae_lambda=settings['lambda'],
    clip_eps=settings['clip_epsilon'],
    ent_coef=settings['entropy_cost'],
    vf_coef=settings['value_cost'],
    normalize_observations=settings['normalize_observations'],
    normalize_rewards=settings['normalize_rewards'],
  ).replace(eval_callback=play if cold else mark)
  key = jax.random.PRNGKey(0)
  compiled = jax.jit(ppo.train).lower(key).compile()

  def train() -> protocol.Json:
    stopwatch.restart()
    state, returns = jax.device_get(compiled(key))
    weights = jax.tree.leaves((state.actor_ts.params, state.critic_ts.params))
    return {
      'steps': int(state.global_step),
      'gradient_steps': int(state.critic_ts.step),
      'parameters': sum(x.size for x in weights),
      **({'return': float(returns[-1])} if cold else {'rate': stopwatch.steady_rate()}),
    }

  return train


if __name__ == '__main__':
  protocol.serve(lambda **arguments: prepare(**arguments)())
