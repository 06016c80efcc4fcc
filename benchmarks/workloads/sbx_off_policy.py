"""SBX's SAC, TD3 or CrossQ on Pendulum, with a recipe's settings."""

import functools
import math
from typing import Any

import gymnasium
import jax
import numpy as np
import sbx
import torch
from stable_baselines3.common.noise import NormalActionNoise
from stable_baselines3.common.vec_env import DummyVecEnv

from workloads import protocol

_STRETCHES = 10


def train(settings: protocol.Json, iterations: int, envs: int) -> protocol.Json:
  torch.set_num_threads(1)  # PyTorch only carries its batches.
  make = functools.partial(gymnasium.make, 'Pendulum-v1', disable_env_checker=True)
  sizes = {'pi': settings['policy_sizes'], 'qf': settings['value_sizes']}
  networks: protocol.Json = {'net_arch': sizes}  # Its default is ReLU.
  construct = sbx.SAC
  if is_td3 := settings['agent'] == 'TD3':
    noise = NormalActionNoise(np.zeros(1), np.full(1, 0.1))
    construct = functools.partial(sbx.TD3, action_noise=noise)
  elif settings['batch_norm']:
    construct, networks['batch_norm_actor'] = sbx.CrossQ, False
  # It compiles anew for each place in the policy's cycle at which a call begins.
  updates = math.lcm(settings['gradient_steps'], settings['policy_every'])
  agent = construct(
    'MlpPolicy',
    DummyVecEnv([make] * envs),
    policy_kwargs=networks,
    train_freq=updates // settings['gradient_steps'] * settings['batch'] // envs,
    gradient_steps=updates,
    policy_delay=settings['policy_every'],
    batch_size=settings['replay_batch'],
    buffer_size=settings['capacity'],
    learning_starts=0,
    learning_rate=settings['learning_rate'],
    gamma=settings['discount'],
    device='cpu',
    seed=0,
  )
  stopwatch = protocol.Stopwatch()
  for _ in range(_STRETCHES):
    agent.learn(iterations // _STRETCHES * settings['batch'], reset_num_timesteps=False)
    stopwatch.mark(agent.num_timesteps)
  actor, critic = agent.policy.actor_state, agent.policy.qf_state
  return {
    'steps': agent.num_timesteps,
    'gradient_steps': int(critic.step),
    # Our TD3 also has a spread for its one action, which it does not train.
    'parameters': _count_dense([actor.params, critic.params]) + is_td3,
    'rate': stopwatch.steady_rate(),
  }


def _count_dense(weights: Any) -> int:
  """Without batch norm's scales and offsets, which our dense layers absorb."""
  leaves = jax.tree.leaves_with_path(weights)
  return sum(x.size for path, x in leaves if 'BatchRenorm' not in str(path))


if __name__ == '__main__':
  protocol.serve(train)
