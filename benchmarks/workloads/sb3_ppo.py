"""Stable-Baselines3's PPO on Hopper-v5, with a recipe's settings."""

import functools

import gymnasium
import torch
from stable_baselines3 import PPO
from stable_baselines3.common import vec_env

from workloads import protocol

_ACTIVATIONS = {'tanh': torch.nn.Tanh, 'relu': torch.nn.ReLU, 'silu': torch.nn.SiLU}
_VECTORS = {
  'DummyVecEnv': vec_env.DummyVecEnv,
  # By default each of its processes would import PyTorch anew.
  'SubprocVecEnv': functools.partial(vec_env.SubprocVecEnv, start_method='fork'),
}


def train(
  settings: protocol.Json, iterations: int, threads: int, envs: int, vector: str
) -> protocol.Json:
  torch.set_num_threads(threads)
  torch.distributions.Distribution.set_default_validate_args(False)  # It is faster so.
  make = functools.partial(gymnasium.make, 'Hopper-v5', disable_env_checker=True)
  environments = vec_env.VecNormalize(
    _VECTORS[vector]([make] * envs),
    norm_obs=settings['normalize_observations'],
    norm_reward=settings['normalize_rewards'],
    gamma=settings['discount'],
  )
  ppo = PPO(
    'MlpPolicy',
    environments,
    policy_kwargs={
      'net_arch': {'pi': settings['policy_sizes'], 'vf': settings['value_sizes']},
      'activation_fn': _ACTIVATIONS[settings['activation']],
      'log_std_init': settings['initial_log_std'],
    },
    n_steps=settings['batch'] // envs,
    n_epochs=settings['epochs'],
    batch_size=settings['batch'] // settings['minibatches'],
    learning_rate=settings['learning_rate'],
    max_grad_norm=settings['max_gradient_norm'] or float('inf'),
    gamma=settings['discount'],
    gae_lambda=settings['lambda'],
    clip_range=settings['clip_epsilon'],
    ent_coef=settings['entropy_cost'],
    vf_coef=settings['value_cost'],
    device='cpu',
    seed=0,
  )
  stopwatch = protocol.Stopwatch()
  for _ in range(iterations):
    ppo.learn(settings['batch'], reset_num_timesteps=False)
    stopwatch.mark(ppo.num_timesteps)
  environments.close()
  adam = next(iter(ppo.policy.optimizer.state.values()))
  return {
    'steps': ppo.num_timesteps,
    'gradient_steps': int(adam['step']),
    'parameters': sum(x.numel() for x in ppo.policy.parameters()),
    'rate': stopwatch.steady_rate(),
  }


if __name__ == '__main__':
  protocol.serve(train)
