"""rejax's DQN on CartPole, or its SAC or TD3 on Pendulum, with a recipe's settings."""

from collections.abc import Callable
from typing import Any

import jax
import rejax
from jax.experimental import io_callback

from workloads import protocol

_STRETCHES = 10


def prepare(
  settings: protocol.Json, iterations: int, envs: int
) -> Callable[[], protocol.Json]:
  """Compiles a run that times its stretches."""
  stopwatch = protocol.Stopwatch()

  def mark(agent: Any, state: Any, key: jax.Array) -> None:
    io_callback(stopwatch.mark, None, state.global_step, ordered=True)

  steps = iterations * settings['batch']
  shared = {
    'total_timesteps': steps,
    'eval_freq': steps // _STRETCHES,
    'skip_initial_evaluation': True,
    'num_envs': envs,
    'num_epochs': settings['gradient_steps'] * envs // settings['batch'],
    'batch_size': settings['replay_batch'],
    'buffer_size': settings['capacity'],
    'fill_buffer': -1,
    'learning_rate': settings['learning_rate'],
    'max_grad_norm': settings['max_gradient_norm'] or float('inf'),
    'gamma': settings['discount'],
  }
  network = {'activation': settings['activation']}
  is_td3 = settings['agent'] == 'TD3'
  if is_dqn := settings['agent'] == 'DQN':  # Its layers are always 64 and 64.
    every = settings['target_every'] * settings['batch'] // settings['gradient_steps']
    agent = rejax.DQN.create(
      env='CartPole-v1',
      agent_kwargs=network,
      ddqn=False,
      polyak=0.0,
      target_update_freq=every,
      **shared,
    )
  elif is_td3:  # So are these. Its targets follow once in `policy_delay` steps.
    agent = rejax.TD3.create(
      env='Pendulum-v1',
      actor_kwargs=dict(network),
      critic_kwargs=dict(network),
      policy_delay=settings['policy_every'],
      **shared,
    )
  else:  # Its targets follow once a step, not once an update, which is less work.
    sizes = settings['policy_sizes']
    agent = rejax.SAC.create(
      env='Pendulum-v1', agent_kwargs=network, hidden_layer_sizes=sizes, **shared
    )
  agent = agent.replace(eval_callback=mark)
  key = jax.random.PRNGKey(0)
  compiled = jax.jit(agent.train).lower(key).compile()

  def train() -> protocol.Json:
    stopwatch.restart()
    state, _ = jax.device_get(compiled(key))
    trained = [state.q_ts] if is_dqn else [state.critic_ts, state.actor_ts]
    parameters = sum(x.size for x in jax.tree.leaves([x.params for x in trained]))
    return {
      'steps': int(state.global_step),
      'gradient_steps': int(trained[0].step),
      # Our TD3 also has a spread for its one action, which it does not train.
      'parameters': parameters + is_td3,
      'rate': stopwatch.steady_rate(),
    }

  return train


if __name__ == '__main__':
  protocol.serve(lambda **arguments: prepare(**arguments)())
