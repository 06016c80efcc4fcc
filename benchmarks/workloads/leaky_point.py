"""Two small tasks with known dynamics, on which to see what guidance does."""

import os
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from dm_env import specs

from acmelike import component, core, networks
from acmelike.experiment.saved_models import load_model
from acmelike.maths import HeunSampler
from acmelike.sources import Guidance, WindowGenerator

_LENGTH, _EPISODES = 50, 500


def _move(state: Any, action: Any) -> Any:
  return 0.9 * state + 0.3 * action


@component
class LeakyPoint:
  """A point in the plane that sinks toward 0, and is paid for being near (0.5, 0.5)."""

  default_time_limit = _LENGTH

  def observation_spec(self) -> specs.Array:
    return specs.Array((2,), np.float32)

  def action_spec(self) -> specs.BoundedArray:
    return specs.BoundedArray((2,), np.float32, -1, 1)

  def cost_spec(self) -> None:
    return None

  def state_at(self, observation: jax.Array) -> jax.Array:
    return observation

  def reward(self, state: Any) -> Any:
    return -((state - 0.5) ** 2).sum(axis=-1)

  def reset(self, key: core.Key) -> tuple[jax.Array, core.TimeStep]:
    state = 0.4 * jax.random.normal(key, (2,))
    return state, core.restart(state)

  def step(
    self, state: jax.Array, action: jax.Array, key: core.Key
  ) -> tuple[jax.Array, core.TimeStep]:
    after = _move(state, action)
    return after, core.transition(self.reward(state), after)


@component
class Beacon(LeakyPoint):
  """The same point, paid exp(-distance) as in D4RL's dense Maze2d."""

  def reward(self, state: Any) -> Any:
    return jnp.exp(-jnp.linalg.norm(state - 0.5, axis=-1))


def aimless_play(task: type[LeakyPoint] = LeakyPoint) -> dict[str, np.ndarray]:
  """Arrays under D4RL's names."""
  rng = np.random.default_rng(0)
  actions = np.tanh(0.8 * rng.normal(size=(_EPISODES, _LENGTH, 2)))
  states = [0.4 * rng.normal(size=(_EPISODES, 2))]
  for time in range(_LENGTH):
    states.append(_move(states[-1], actions[:, time]))
  seen = np.stack(states, axis=1)
  return {
    'observations': seen[:, :-1].reshape(-1, 2),
    'next_observations': seen[:, 1:].reshape(-1, 2),
    'actions': actions.reshape(-1, 2),
    'rewards': np.ravel(task().reward(seen[:, :-1])),
    'timeouts': np.arange(1, _EPISODES * _LENGTH + 1) % _LENGTH == 0,
  }


class _Target:
  """A fixed policy, N(0.8 tanh(1 - 2 s), I), with a `PolicyNetwork`'s methods."""

  def features(self, params: Any, observations: Any) -> Any:
    return observations

  def apply(self, weights: Any, features: Any) -> networks.Gaussian:
    return networks.Gaussian(0.8 * jnp.tanh(1 - 2 * features), jnp.zeros(()))

  def to_raw_actions(self, actions: Any) -> Any:
    return actions


class Quality(NamedTuple):
  log_likelihood: float  # Of a step's action, under the target policy.
  error: float  # Of the next state, relative to how far real steps move.


def quality(states: Any, actions: Any, next_states: Any) -> Quality:
  real = aimless_play()
  movement = np.mean((real['next_observations'] - real['observations']) ** 2)
  return Quality(
    float(_Target().apply((), states).log_prob(actions).mean()),
    float(np.mean((next_states - _move(states, actions)) ** 2) / movement),
  )


def real_quality() -> Quality:
  real = aimless_play()
  return quality(real['observations'], real['actions'], real['next_observations'])


def guided_quality(
  run_dir: str | os.PathLike[str], strength: float, noise_floor: float
) -> Quality:
  """Of 256 windows from the run's model, always from the same noise."""
  model, params = load_model(run_dir)
  guidance = Guidance(strength, noise_floor)
  policy: Any = _Target()

  def direction(windows: jax.Array) -> jax.Array:
    no_params = networks.PolicyParams({}, None)
    return guidance.direction(model, params, policy, no_params, windows)

  generator = WindowGenerator(HeunSampler(32), guidance)
  windows = jax.jit(lambda key: generator.generate(model, params, key, 256, direction))(
    jax.random.key(0)
  )
  states, actions = model.observations_and_actions(params, windows)
  return quality(states[:, :-1], actions[:, :-1], states[:, 1:])
