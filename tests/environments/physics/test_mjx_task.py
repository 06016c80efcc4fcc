"""A user's own model on MJX."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest

pytest.importorskip('mujoco_playground')  # For the fakes.

import mujoco

from acmelike.environments import MJXTask, Physics, make_environment
from acmelike.environments.host import rendering
from acmelike.environments.physics import mjcf
from acmelike.errors import UsageError
from tests.environments.physics import fakes
from tests.environments.rollouts import KEY, reset_many, roll_out

PUSH = np.full(1, 2, np.float32)


@pytest.fixture
def task(tmp_path):
  def make(xml=None, reward_fn=fakes.progress, **settings):
    (tmp_path / 'model.xml').write_text(xml or fakes.slider())
    return MJXTask(str(tmp_path / 'model.xml'), reward_fn, **settings)

  return make


def test_steps_are_mujocos_with_positions_up_to_date(task):
  environment = task(
    reset_noise=0,
    termination_fn=lambda model, data: data.qpos[0] > 0.02,
    cost_fn=lambda model, data, action, next_data: {'speed': next_data.qvel[0]},
  )
  model = mujoco.MjModel.from_xml_string(fakes.slider())
  data, steps = mujoco.MjData(model), roll_out(make_environment(environment), PUSH)
  for step in steps:
    data.ctrl, before = PUSH, data.qpos[0]
    mujoco.mj_step(model, data, nstep=2)  # 20 ms.
    found = *step.observation[:2], step.reward, step.cost['speed']
    wanted = data.qpos[0], data.qvel[0], data.qpos[0] - before, data.qvel[0]
    np.testing.assert_allclose(found, wanted, rtol=1e-4)
  assert [x.discount for x in steps] == [1] * 6 + [0]
  assert list(environment.cost_spec()) == ['speed']


def test_actions_have_the_actuators_ranges(task):
  actuators = '<motor joint="rail" ctrlrange="-1 3"/><motor joint="rail"/>'
  spec = task(fakes.slider(actuators=actuators)).action_spec()
  assert (list(spec.minimum), list(spec.maximum)) == ([-1, -np.inf], [3, np.inf])


def test_an_episode_starts_near_the_keyframe_and_then_as_reset_fn_says(task):
  def reset_fn(model, data, key):
    return data.replace(mocap_pos=jax.random.uniform(key, (1, 3)) + 5)

  _, first = reset_many(task(keyframe='far', reset_noise=0.1, reset_fn=reset_fn), 200)
  low, high = first.observation.min(axis=0), first.observation.max(axis=0)
  np.testing.assert_allclose(low, [0.6, -0.1, 5, 5, 5], atol=0.03)
  np.testing.assert_allclose(high, [0.8, 0.1, 6, 6, 6], atol=0.03)


def test_a_joint_that_runs_away_is_unstable_even_if_it_is_not_observed(task):
  environment = task(
    physics=Physics(max_velocity=0.1),
    observation_fn=lambda model, data: {'time': data.time},
    reset_noise=0,
  )
  steps = roll_out(make_environment(environment, time_limit=3), PUSH)
  assert [np.isnan(x.reward) for x in steps] == [False, False, True]


@pytest.mark.parametrize(
  ('xml', 'message'),
  [
    ('<mujoco><worldbody>', r'(?s)cannot read .*model\.xml.*XML'),
    (fakes.slider(bodies='<geom type="mesh" mesh="gone"/>'), "(?s)cannot read.*'gone'"),
    (fakes.slider(actuators=''), 'no <actuator>'),
    (fakes.slider('solver="PGS"'), 'MJX lacks: .*PGS'),
    (fakes.slider('noslip_iterations="2"'), 'noslip solver, which MJX lacks'),
    (
      fakes.slider(actuators='<motor joint="rail" nsample="3" delay="0.02"/>'),
      'delays',
    ),
  ],
)
def test_a_model_that_cannot_run_is_refused(task, xml, message):
  with pytest.raises(UsageError, match=message):
    task(xml)


@pytest.mark.parametrize(
  ('settings', 'message'),
  [
    ({'keyframe': 'home'}, "has 'far'"),
    ({'reward_fn': lambda data: 0}, r'must take \(model, data, action, next_data\)'),
    ({'reward_fn': lambda *x: x[2]}, r'reward_fn must return a scalar.*\(1,\)'),
    ({'reward_fn': lambda *x: None}, 'reward_fn must return a scalar.*None'),
    ({'reward_fn': lambda *x: float(x[1].time)}, 'reward_fn cannot be traced'),
    ({'reset_fn': lambda *x: x[1].qpos}, 'reset_fn must return the data'),
  ],
)
def test_mistakes_are_named(task, settings, message):
  with pytest.raises(UsageError, match=message):
    make_environment(task(**settings))


def test_a_path_starts_here_or_beside_the_reward(tmp_path, monkeypatch):
  monkeypatch.chdir(tmp_path)
  assert str(mjcf.find_file('fakes.py', fakes.progress)) == fakes.__file__
  with pytest.raises(UsageError, match=r'no file .*robot\.xml or .*robot\.xml'):
    mjcf.find_file('robot.xml', fakes.progress)
  for name in ('robot.xml', 'fakes.py'):
    (tmp_path / name).touch()
  assert mjcf.find_file('robot.xml', fakes.progress) == tmp_path / 'robot.xml'
  with pytest.raises(UsageError, match='which differ'):
    mjcf.find_file('fakes.py', fakes.progress)


def test_a_picture_shows_the_state(task):
  if not rendering.headless_variables():
    pytest.skip('there is no software renderer, or there is a screen')
  near, far = task(physics=Physics(width=64, height=48)), task(keyframe='far')
  centres = []
  for start in (near, far):
    picture = near.render(start.reset(KEY)[0])
    assert (picture.shape, picture.dtype) == ((48, 64, 3), np.uint8)
    centres.append(jnp.mean(np.nonzero(picture.max(axis=2) > 50)[1]))
  assert abs(centres[0] - 32) < 2 and centres[1] > 40
  pickle.dumps(near._renderer)  # For Ray's workers, also after a video.


def test_a_renderer_that_cannot_start_names_the_fix(task, monkeypatch):
  environment = task()
  monkeypatch.setenv('MUJOCO_GL', 'nonsense')
  with pytest.raises(UsageError, match=r'(?s)cannot render.*nonsense.*EGL'):
    environment.render(environment.reset(KEY)[0])
