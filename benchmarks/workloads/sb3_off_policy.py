"""Stable-Baselines3's DQN on CartPole, or SAC on Pendulum, with a recipe's settings."""

import functools

import gymnasium
import torch
from stable_baselines3 import DQN, SAC
from stable_baselines3.common.vec_env import DummyVecEnv

from workloads import protocol

_STRETCHES = 5


def train(
  settings: protocol.Json, iterations: int, threads: int, envs: int
) -> protocol.Json:
  torch.set_num_threads(threads)
  torch.distributions.Distribution.set_default_validate_args(False)  # It is faster so.
  is_dqn = settings['agent'] == 'DQN'
  name = 'CartPole-v1' if is_dqn else 'Pendulum-v1'
  make = functools.partial(gymnasium.make, name, disable_env_checker=True)
  construct = SAC
  if is_dqn:
    every = settings['target_every'] * settings['batch'] // settings['gradient_steps']
    construct = functools.partial(
      DQN, target_update_interval=every, max_grad_norm=settings['max_gradient_norm']
    )
  agent = construct(
    'MlpPolicy',
    DummyVecEnv([make] * envs),
    policy_kwargs={'net_arch': settings['policy_sizes']},  # Its default is ReLU.
    train_freq=settings['batch'] // envs,
    gradient_steps=settings['gradient_steps'],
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
  networks = [agent.q_net] if is_dqn else [agent.actor, agent.critic]
  return {
    'steps': agent.num_timesteps,
    'gradient_steps': agent._n_updates,
    'parameters': sum(x.numel() for net in networks for x in net.parameters()),
    'rate': stopwatch.steady_rate(),
  }


if __name__ == '__main__':
  protocol.serve(train)
