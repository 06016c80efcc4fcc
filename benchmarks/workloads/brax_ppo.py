"""Brax's PPO on our Pendulum, with a recipe's settings."""

import functools
import importlib.metadata
from collections.abc import Sequence
from typing import Any
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import optax

from workloads import protocol

_STRETCHES = 10


def train(
  settings: protocol.Json, iterations: int, unroll: int, devices: int = 1
) -> protocol.Json:
  """Its minibatches hold sequences of `unroll` steps. `devices` share out the work."""
  jax.config.update('jax_num_cpu_devices', devices)  # Before anything makes an array.
  from brax.training import pmap
  from brax.training.agents.ppo import networks
  from brax.training.agents.ppo import train as ppo

  environment, stopwatch = _pendulum(), protocol.Stopwatch()
  with (
    mock.patch.object(jax, 'device_put_replicated', _replicate, create=True),
    # Its last check is the only sight of its optimiser's state.
    mock.patch.object(pmap, 'assert_is_replicated') as last_check,
  ):
    _, (_, *weights), _ = ppo.train(
      environment,
      num_timesteps=iterations * settings['batch'],
      network_factory=functools.partial(
        networks.make_ppo_networks,
        policy_hidden_layer_sizes=settings['policy_sizes'],
        value_hidden_layer_sizes=settings['value_sizes'],
        activation=getattr(jax.nn, settings['activation']),
        distribution_type='normal',
        noise_std_type='log',
        init_noise_std=np.exp(settings['initial_log_std']),
      ),
      num_envs=settings['num_envs'],
      episode_length=environment.time_limit,
      unroll_length=unroll,
      batch_size=settings['batch'] // (settings['minibatches'] * unroll),
      num_minibatches=settings['minibatches'],
      num_updates_per_batch=settings['epochs'],
      learning_rate=settings['learning_rate'],
      max_grad_norm=settings['max_gradient_norm'],
      discounting=settings['discount'],
      gae_lambda=settings['lambda'],
      clipping_epsilon=settings['clip_epsilon'],
      entropy_cost=settings['entropy_cost'],
      vf_loss_coefficient=settings['value_cost'],
      normalize_observations=settings['normalize_observations'],
      num_evals=_STRETCHES + 1,
      run_evals=False,
      progress_fn=lambda steps, metrics: stopwatch.mark(steps),
    )
  state = last_check.call_args.args[0]
  return {
    'steps': stopwatch.steps,
    'gradient_steps': int(optax.tree.get(state.optimizer_state, 'count')[0]),
    'parameters': sum(x.size for x in jax.tree.leaves(weights)),
    'rate': stopwatch.steady_rate(),
    'version': importlib.metadata.version('brax'),
  }


def _pendulum() -> Any:
  from brax import envs

  from acmelike.environments.classic import Pendulum

  task = Pendulum()

  class BraxPendulum(envs.Env):
    observation_size, action_size, backend = 3, 1, 'none'
    time_limit = task.default_time_limit

    def reset(self, key: jax.Array) -> envs.State:
      state, first = task.reset(key)
      return envs.State(state, first.observation, jnp.zeros(()), jnp.zeros(()))

    def step(self, state: envs.State, action: jax.Array) -> envs.State:
      unused = jax.random.key(0)
      after, step = task.step(state.pipeline_state, task.max_torque * action, unused)
      return state.replace(
        pipeline_state=after, obs=step.observation, reward=step.reward
      )

  return BraxPendulum()


def _replicate(tree: Any, devices: Sequence[Any]) -> Any:
  """Brax 0.14 calls this once, under a name that JAX 0.10 has removed."""
  rows = jax.NamedSharding(jax.sharding.Mesh(np.array(devices), ('i',)), jax.P('i'))
  return jax.device_put(
    jax.tree.map(lambda x: np.stack([x] * len(devices)), tree), rows
  )


if __name__ == '__main__':
  protocol.serve(train)
