"""Stable-Baselines3's DQN on EnvPool's Pong, with a recipe's settings."""

from typing import Any

import envpool
import numpy as np
import torch
from stable_baselines3 import DQN
from stable_baselines3.common.vec_env import VecEnv

from workloads import protocol

_STRETCHES, _EPSILON = 5, 0.01


class _Pool(VecEnv):
  """For runs that are shorter than a game in each environment."""

  def __init__(self, count: int, simulator: protocol.Json):
    self._pool = envpool.make_gymnasium('Pong-v5', num_envs=count, **simulator)
    super().__init__(count, self._pool.observation_space, self._pool.action_space)

  def reset(self) -> np.ndarray:
    return self._pool.reset()[0]

  def step_async(self, actions: np.ndarray) -> None:
    self._pool.send(actions)

  def step_wait(self) -> tuple[Any, ...]:
    frames, rewards, terminated, truncated, _ = self._pool.recv()
    if (ended := terminated | truncated).any():
      raise RuntimeError('A game ended, and nothing here resets it.')
    return frames, rewards, ended, [{} for _ in ended]

  def get_attr(self, *_: Any, **__: Any) -> list[None]:
    return [None] * self.num_envs

  def close(self) -> None:
    self._pool.close()

  set_attr = env_method = env_is_wrapped = get_attr


def train(
  settings: protocol.Json, iterations: int, threads: int, channels_last: bool
) -> protocol.Json:
  torch.set_flush_denormal(True)  # As XLA does. Threads that start later inherit it.
  torch.set_num_threads(threads)
  batch, updates = settings['batch'], settings['gradient_steps']
  agent = DQN(
    'CnnPolicy',
    _Pool(batch, settings['simulator']),  # All the steps of our iteration at once.
    policy_kwargs={'optimizer_kwargs': {'fused': True}},
    train_freq=1,
    gradient_steps=updates,
    batch_size=settings['replay_batch'],
    buffer_size=settings['capacity'],
    learning_starts=settings['warm_up'],
    learning_rate=settings['learning_rate'],
    max_grad_norm=settings['max_gradient_norm'],
    gamma=settings['discount'],
    target_update_interval=settings['target_every'] * batch // updates,
    # As in most of a run. It skips the network when it explores.
    exploration_initial_eps=_EPSILON,
    exploration_final_eps=_EPSILON,
    device='cpu',
    seed=0,
  )
  if channels_last:
    agent.policy.to(memory_format=torch.channels_last)
  agent.learn(settings['warm_up'])
  stopwatch = protocol.Stopwatch()
  for _ in range(_STRETCHES):
    agent.learn(iterations // _STRETCHES * batch, reset_num_timesteps=False)
    stopwatch.mark(agent.num_timesteps - settings['warm_up'])
  adam = next(iter(agent.policy.optimizer.state.values()))
  return {
    'steps': stopwatch.steps,
    'gradient_steps': int(adam['step']),
    'parameters': sum(x.numel() for x in agent.q_net.parameters()),
    'rate': stopwatch.steady_rate(),
  }


if __name__ == '__main__':
  protocol.serve(train)
