"""What every pure environment and wrapper promises."""

import functools
import importlib.util

import jax
import numpy as np
import pytest

from acmelike import testing
from acmelike.core import Environment
from acmelike.environments import ActionRepeat, TimeLimit, make_environment
from acmelike.environments.checks import check_shapes
from acmelike.environments.registry import BUILT_IN
from tests.environments.rollouts import KEY, jit

NUM_ENVS, STEPS = 8, 70
DRAWN = {
  **BUILT_IN,
  'TimeLimit': lambda: TimeLimit(BUILT_IN['Pendulum'](), 5),
  'ActionRepeat': lambda: ActionRepeat(BUILT_IN['CartPole'](), 3),
  'cost_fn': lambda: make_environment('Pendulum', cost_fn=lambda o, *_: o[0] > 0),
}
ALL = dict(DRAWN)
del DRAWN['Bandits']  # It has nothing to show but its rewards.
if importlib.util.find_spec('gymnax'):
  ALL['gymnax'] = lambda: make_environment('gymnax:CartPole-v1')


@functools.cache
def _run(name):
  """The environment, states [NUM_ENVS, ...] and time steps [NUM_ENVS, STEPS]."""
  environment = ALL[name]()
  spec = environment.action_spec()
  high = spec.maximum + np.issubdtype(spec.dtype, np.integer)
  actions = np.random.default_rng(0).uniform(spec.minimum, high, (STEPS, *spec.shape))

  def episode(key):
    state, first = environment.reset(key)
    inputs = actions.astype(spec.dtype), jax.random.split(key, STEPS)
    end, later = jax.lax.scan(lambda s, x: environment.step(s, *x), state, inputs)
    return state, first, end, later

  # The first two environments have the same key.
  keys = jax.random.split(KEY, NUM_ENVS)[np.maximum(np.arange(NUM_ENVS), 1)]
  return environment, *jax.device_get(jit(jax.vmap(episode))(keys))


@pytest.mark.parametrize('name', ALL)
def test_reset_and_step_return_the_same_firm_types(name):
  environment = _run(name)[0]
  assert isinstance(environment, Environment)
  check_shapes(environment)
  first = jax.eval_shape(environment.reset, KEY)
  action = environment.action_spec().generate_value()
  assert jax.eval_shape(environment.step, first[0], action, KEY) == first
  assert not any(leaf.weak_type for leaf in jax.tree.leaves(first))
  assert first[1].observation.dtype == np.float32


@pytest.mark.parametrize('name', ALL)
def test_time_steps_follow_dm_env(name):
  environment, _, first, _, later = _run(name)
  assert first.first().all() and (first.discount == 1).all()
  assert not first.reward.any() and not first.cost.any()
  in_episode = np.cumsum(later.last(), axis=1) - later.last() == 0
  later = jax.tree.map(lambda x: x[in_episode], later)
  assert not later.first().any()
  assert (later.discount[later.mid()] == 1).all()
  assert set(later.discount) <= {0, 1}
  assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(later))
  assert (later.cost >= 0).all()
  assert environment.cost_spec() is not None or not later.cost.any()
  testing.check_environment(environment)


@pytest.mark.parametrize('name', ALL)
def test_the_key_decides_the_episode(name):
  later = _run(name)[-1]
  seen = later.reward[:, None] if name == 'Bandits' else later.observation
  np.testing.assert_array_equal(seen[0], seen[1])
  assert (seen[1, 0] != seen[2, 0]).any()


@pytest.mark.parametrize('name', DRAWN)
def test_pictures_suit_video_and_show_the_state(name):
  environment, start, _, end, _ = _run(name)
  before, after = (
    environment.render(jax.tree.map(lambda x: x[0], state)) for state in (start, end)
  )
  assert before.dtype == np.uint8 and before.shape == after.shape
  height, width, channels = before.shape
  assert (height % 16, width % 16, channels) == (0, 0, 3)
  assert (before != after).any()
