"""Dopamine's JAX DQN on EnvPool's Pong, with a recipe's settings."""

import itertools
import sys
from collections.abc import Iterator
from typing import Any, NamedTuple
from unittest import mock

import envpool
import gin
import jax
import numpy as np
from flax import linen

from workloads import protocol

_STRETCHES = 5
# It imports these for other agents. It does not require the first, and the release of
# the second fails on our JAX.
_UNUSED = (
  *('baselines', 'baselines.common'),
  *('tensorflow_probability', 'tensorflow_probability.substrates'),
)


class _Values(NamedTuple):
  q_values: jax.Array


class _Network(linen.Module):
  """Ours. Its own pads the convolutions, and so has over twice the weights."""

  num_actions: int

  @linen.compact
  def __call__(self, x: jax.Array) -> _Values:
    x = x.astype(np.float32) / 255
    for channels, size, stride in (32, 8, 4), (64, 4, 2), (64, 3, 1):
      x = linen.relu(linen.Conv(channels, (size, size), stride, 'VALID')(x))
    x = linen.relu(linen.Dense(512)(x.ravel()))
    return _Values(linen.Dense(self.num_actions)(x))


def train(settings: protocol.Json, iterations: int) -> protocol.Json:
  sys.modules.update(dict.fromkeys(_UNUSED, mock.MagicMock()))
  from dopamine.jax.agents.dqn import dqn_agent

  simulator = settings['simulator'] | {'stack_num': 1}  # The agent stacks frames.
  pool = envpool.make_gymnasium('Pong-v5', num_envs=1, **simulator)
  for name, value in {
    'ReplayBuffer.batch_size': settings['replay_batch'],
    'ReplayBuffer.max_capacity': settings['capacity'],
    'ReplayBuffer.compress': False,  # It is faster so.
    'create_optimizer.learning_rate': settings['learning_rate'],
  }.items():
    gin.bind_parameter(name, value)
  period = settings['batch'] // settings['gradient_steps']
  agent = dqn_agent.JaxDQNAgent(
    int(pool.action_space.n),
    network=_Network,
    gamma=settings['discount'],
    min_replay_history=settings['warm_up'],
    update_period=period,
    target_update_period=settings['target_every'] * period,
    epsilon_fn=dqn_agent.identity_epsilon,
    loss_type='huber',
    seed=0,
  )
  agent.state = agent.state.astype(np.uint8)  # It would roll and send float64.

  def updates() -> int:
    return int(agent.optimizer_state[0].count)

  steps = _play(agent, pool)
  while not updates():
    next(steps)
  stopwatch = protocol.Stopwatch()
  for _ in range(_STRETCHES):
    stretch = itertools.islice(steps, iterations // _STRETCHES * settings['batch'])
    stopwatch.mark(stopwatch.steps + sum(1 for _ in stretch))
  return {
    'steps': stopwatch.steps,
    'gradient_steps': updates() - 1,  # The first ended the warm-up.
    'parameters': sum(x.size for x in jax.tree.leaves(agent.online_params)),
    'rate': stopwatch.steady_rate(),
  }


def _play(agent: Any, pool: Any) -> Iterator[None]:
  """Pauses after each step."""
  action = agent.begin_episode(pool.reset()[0])
  while True:
    frame, reward, terminated, truncated, _ = pool.step(action[None])
    if terminated[0] or truncated[0]:
      agent.end_episode(reward[0], terminated[0])
      action = agent.begin_episode(pool.reset()[0])
    else:
      action = agent.step(reward[0], frame)
    yield


if __name__ == '__main__':
  protocol.serve(train)
