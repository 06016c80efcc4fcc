"""The classic tasks beside Gymnasium's."""

import gymnasium
import jax
import numpy as np
import pytest

from acmelike.environments.registry import BUILT_IN
from tests.environments.rollouts import KEY, jit


def _pump(observation, rng):
  """Drives Acrobot's elbow along its spin, which soon reaches the line."""
  return rng.integers(3) if rng.random() < 0.1 else 2 * int(observation[5] > 0)


POLICIES = {
  'CartPole': lambda observation, rng: rng.integers(2),
  # Mostly along the spin, to reach the top speed, and often beyond the bounds.
  'Pendulum': lambda observation, rng: np.float32([rng.normal(observation[2], 2)]),
  'Acrobot': _pump,
}


@pytest.mark.parametrize('name', POLICIES)
def test_steps_match_gymnasium(name):
  theirs, step = gymnasium.make(f'{name}-v1'), jit(BUILT_IN[name]().step)
  rng, terminations = np.random.default_rng(0), 0
  observation, _ = theirs.reset(seed=0)
  for _ in range(1000):
    # Each step starts from their state, since chaos would amplify rounding.
    state = np.array(theirs.unwrapped.state)
    if name == 'Pendulum':
      state[0] = np.angle(np.exp(1j * state[0]))
    action = POLICIES[name](observation, rng)
    _, ours = step(np.float32(state), action, KEY)
    observation, reward, terminated, truncated, _ = theirs.step(action)
    np.testing.assert_allclose(ours.observation, observation, rtol=1e-4, atol=1e-4)
    assert float(ours.reward) == pytest.approx(reward, abs=1e-4)
    assert (bool(ours.last()), float(ours.discount)) == (terminated, 1 - terminated)
    terminations += terminated
    if terminated or truncated:
      observation, _ = theirs.reset()
  assert (terminations >= 3) == (name != 'Pendulum')


@pytest.mark.parametrize('name', POLICIES)
def test_carried_state_follows_gymnasium(name):
  ours, theirs = BUILT_IN[name](), gymnasium.make(f'{name}-v1').unwrapped
  step, rng = jit(ours.step), np.random.default_rng(0)
  observation, _ = theirs.reset(seed=1)
  state = np.float32(theirs.state)
  for _ in range(60):
    action = POLICIES[name](observation, rng)
    state, timestep = step(state, action, KEY)
    observation, reward, terminated, _, _ = theirs.step(action)
    np.testing.assert_allclose(timestep.observation, observation, atol=1e-2)
    assert float(timestep.reward) == pytest.approx(reward, abs=1e-2)
    if terminated:
      break


@pytest.mark.parametrize('name', POLICIES)
def test_starts_and_limits_match_gymnasium(name):
  ours, theirs = BUILT_IN[name](), gymnasium.make(f'{name}-v1')
  assert ours.default_time_limit == theirs.spec.max_episode_steps
  assert ours.cost_spec() is None
  _, first = jit(jax.vmap(ours.reset))(jax.random.split(KEY, 2000))
  starts = np.array([theirs.reset(seed=seed)[0] for seed in range(2000)])
  quantiles = [0, 0.25, 0.5, 0.75, 1]
  gap = np.quantile(first.observation, quantiles, 0) - np.quantile(starts, quantiles, 0)
  assert (np.abs(gap) < 0.08 * np.ptp(starts, axis=0)).all()


@pytest.mark.parametrize('side', [-1, 1])
def test_cart_pole_ends_at_the_edge_of_the_track(side):
  step = jit(BUILT_IN['CartPole']().step)
  assert step(side * np.float32([2.37, 1, 0, 0]), 0, KEY)[1].mid()
  assert step(side * np.float32([2.39, 1, 0, 0]), 0, KEY)[1].discount == 0
