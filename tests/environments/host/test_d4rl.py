import h5py
import numpy as np
import pytest

from acmelike.environments import make_environment
from acmelike.environments.host import names
from acmelike.environments.options import Options
from acmelike.errors import UsageError


def build(name):
  make = names.make_task(name, Options()).make
  simulator = make(0, False)._environment.unwrapped
  simulator.reset(seed=0)
  return simulator, make.time_limit


@pytest.mark.parametrize(
  ('name', 'size', 'steps'),
  [
    ('hopper-medium-replay-v2', 11, 1000),
    ('ant', 111, 1000),
    ('antmaze-umaze-diverse-v2', 29, 700),
    ('antmaze-large', 29, 1000),
  ],
)
def test_layouts_and_time_limits(name, size, steps):
  simulator, time_limit = build(f'd4rl:{name}')
  observation = simulator.step(simulator.action_space.sample())[0]
  assert observation.shape == simulator.observation_space.shape == (size,)
  assert time_limit == steps


def test_antmaze_ends_at_its_goal_and_not_at_a_fall():
  maze, _ = build('d4rl:antmaze-medium')
  assert np.abs(maze.data.qpos[:2]).max() <= 0.1
  assert (maze.goal >= 20).all() and (maze.goal <= 21.5).all()
  for distance, outcome in ((0.7, (0, False)), (0.3, (1, True))):
    upside_down = [*(maze.goal - [distance, 0]), 1.5, 0, 1, 0, 0, *[0] * 8]
    maze.set_state(np.array(upside_down), np.zeros(14))
    assert maze.step(np.zeros(8))[1:3] == outcome


@pytest.mark.parametrize(
  ('task', 'reach'),
  [('door', np.r_[35:38]), ('hammer', None), ('relocate', np.r_[30:33])],
)
def test_adroit_rewards_charge_for_the_reach(task, reach):
  ours, time_limit = build(f'd4rl:{task}')
  action = np.full(ours.action_space.shape, 0.1)
  # The parent's step, whose reward may have either sign for the reach.
  observation, theirs, *_ = type(ours).__bases__[1].step(ours, action)
  gap = observation[33:36] - observation[36:39] if reach is None else observation[reach]
  excess = (theirs - ours._reward()) / np.linalg.norm(gap)
  assert round(excess, 6) in (0, 0.2) and time_limit == 200
  assert ours.step(action)[1] == ours._reward() < 0


def test_dropping_the_pen_ends_the_episode():
  pen, time_limit = build('d4rl:pen')
  assert time_limit == 100 and not pen.step(np.zeros(24))[2]
  pen.data.qpos[-6:-3] = 0.3, 0.3, 0.3
  assert any(pen.step(np.zeros(24))[2] for _ in range(50))


def test_robotics_ids_need_no_import(capsys):
  environment = make_environment('gymnasium:AntMaze_UMaze-v4')
  assert 'desired_goal' in environment.observation_spec()
  assert not capsys.readouterr().out


@pytest.mark.parametrize('name', ['hoper', 'antmaze', 'antmaze-eval-umaze-v0'])
def test_unknown_tasks(name):
  with pytest.raises(UsageError, match='no D4RL task'):
    make_environment(f'd4rl:{name}')


@pytest.mark.parametrize(
  ('name', 'tolerance'),
  [
    ('antmaze-umaze-v0', 1e-3),
    ('antmaze-medium-diverse-v0', 1e-3),
    ('door-expert-v1', 1e-2),
    ('hopper_medium-v2', 0.05),
  ],
)
def test_real_steps_are_reproduced(real_data, name, tolerance):
  simulator, _ = build(f'd4rl:{name}')
  errors = []
  with h5py.File(real_data / 'd4rl' / f'{name}.hdf5') as file:
    if 'door' in name:
      simulator.model.body('frame').pos[:] = file['infos/door_body_pos'][0]
    for t in range(1, 60):
      row = t - ('antmaze' in name)  # Its infos are from after the step.
      simulator.set_state(file['infos/qpos'][row], file['infos/qvel'][row])
      observation, reward, *_ = simulator.step(file['actions'][t])
      expected = np.append(file['observations'][t + 1], file['rewards'][t])
      errors.append(np.abs(np.append(observation, reward) - expected).max())
  assert np.median(errors) < tolerance
