"""Loaded and exported policies give actions that the simulator's space contains."""

import jax
import numpy as np
import onnxruntime
import pytest
from dm_env import specs

import acmelike
from acmelike import core
from acmelike.environments import make_environment
from tests.exporting.test_exports import assert_acts_as_loaded
from tests.exporting.untrained import TORQUES, make_run

pytest.importorskip('gymnasium')

from gymnasium.spaces import Box, MultiBinary

from tests.environments.host import fakes

SPACES = {
  'int8': Box(-3, 3, (2,), np.int8),
  'pinned': Box(
    np.array([-0.1, 0.1, 0.7]), np.array([0.1, 0.1, 0.7]), dtype=np.float64
  ),
}
RARER_SPACES = {
  'bool': Box(0, 1, (2,), bool),
  'uint8': Box(200, 255, (2,), np.uint8),
  'flags': MultiBinary(3),
  'float16': Box(-0.1, 0.1, (2,), np.float16),
  'float64': Box(-0.1, 0.1, (2,), np.float64),
}


@pytest.mark.parametrize(
  'space',
  [pytest.param(x, id=name) for name, x in SPACES.items()]
  + [pytest.param(x, id=k, marks=pytest.mark.slow) for k, x in RARER_SPACES.items()],
)
def test_actions_are_in_the_space_and_their_repeat_is_told(tmp_path, space):
  kwargs = {'observation_space': Box(-9, 9, (3,)), 'action_space': space}
  spec = core.make_environment_spec(
    make_environment(fakes.Echo, kwargs, action_repeat=3, num_workers=0)
  )
  run = make_run(tmp_path, 'ppo', *spec[:2], actuation=spec.actuation)
  policy = acmelike.load_policy(run)
  abouts = [acmelike.export(run, run / f'policy.{kind}') for kind in ('jax', 'onnx')]
  assert [policy.action_repeat] + [x['action_repeat'] for x in abouts] == [3] * 3
  exported = jax.export.deserialize(bytearray((run / 'policy.jax').read_bytes()))
  call = jax.jit(exported.call)
  session = onnxruntime.InferenceSession(run / 'policy.onnx')
  for seen in np.random.default_rng(0).uniform(-9, 9, (8, 3)).astype(np.float32):
    loaded = policy(seen)
    assert loaded.dtype == space.dtype
    others = call(seen), session.run(None, {'observation': seen[None]})[0][0]
    for action, about in zip(map(np.asarray, others), abouts, strict=True):
      assert space.contains(action), (about['format'], action)
      assert action.dtype == about['outputs'][0]['dtype']
      np.testing.assert_allclose(action, loaded, atol=1e-4)
    assert space.contains(loaded)


@pytest.mark.slow
@pytest.mark.parametrize(
  'stack',
  [
    specs.BoundedArray((2, 5, 6, 2), np.uint8, 1, [2, 9]),
    specs.BoundedArray((2, 32, 32), np.float32, -1, 1),
  ],
)
def test_a_stack_of_frames_is_exported_as_it_is_loaded(tmp_path, stack):
  assert_acts_as_loaded(make_run(tmp_path, 'ppo', stack, TORQUES))
