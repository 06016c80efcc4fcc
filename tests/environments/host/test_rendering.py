import numpy as np
import pytest

from acmelike.environments.host import rendering
from acmelike.errors import UsageError

pytest.importorskip('gymnasium')

from tests.environments.host import fakes


@pytest.fixture
def no_screen(monkeypatch):
  pytest.importorskip('mujoco')
  for name in 'DISPLAY', 'MUJOCO_GL', 'PYOPENGL_PLATFORM':
    monkeypatch.delenv(name, raising=False)


@pytest.fixture
def no_gl(monkeypatch):
  monkeypatch.setattr(rendering, 'headless_variables', dict)


@pytest.mark.parametrize(
  ('name', 'num_workers'),
  [(fakes.WALK, 0), (fakes.WALK, 2), (fakes.Walk, 0), (fakes.wrapped_walk, 0)],
)
def test_frames_follow_the_steps(start, no_gl, name, num_workers):
  simulators = start(name, 2, render=True, num_workers=num_workers)
  simulators.reset()
  before = simulators.render()
  simulators.step(np.zeros((2, 1)))
  np.testing.assert_array_equal(before, np.zeros((4, 6, 3), np.uint8), strict=True)
  np.testing.assert_array_equal(simulators.render(), before + 1)


@pytest.mark.parametrize(
  'name', ['velocity:Hopper-v5', 'dm_control:cartpole-swingup', 'envpool:Hopper-v5']
)
def test_mujoco_draws_without_a_screen(start, no_screen, name):
  if not name.startswith('velocity'):
    pytest.importorskip(name.split(':')[0])
  backend = rendering.headless_variables().get('MUJOCO_GL')
  if not backend or (name.startswith('envpool') and backend != 'egl'):
    pytest.skip('needs a headless GL back end')
  simulators = start(name, render=True)
  simulators.reset()
  frame = simulators.render()
  assert (frame.dtype, frame.ndim, frame.shape[2]) == (np.uint8, 3, 3)
  assert frame.std() > 10


@pytest.mark.parametrize(
  ('name', 'kwargs'), [('velocity:Hopper-v5', {}), (fakes.Faulty, {'fault': 'exit'})]
)
def test_missing_gl_names_the_fix(start, no_screen, monkeypatch, name, kwargs):
  monkeypatch.setenv('MUJOCO_GL', 'off')
  simulators = start(name, kwargs=kwargs, render=True, num_workers=1)
  simulators.reset()
  with pytest.raises(UsageError, match='libosmesa6'):
    simulators.render()


@pytest.mark.parametrize('name', [fakes.Echo, fakes.DmWalk])
def test_an_environment_that_cannot_draw(start, no_gl, name):
  simulators = start(name, render=True)
  simulators.reset()
  with pytest.raises(UsageError, match='draws no frames'):
    simulators.render()


def test_rendering_must_be_asked_for(start):
  simulators = start(fakes.WALK)
  simulators.reset()
  with pytest.raises(UsageError, match='render=True'):
    simulators.render()
