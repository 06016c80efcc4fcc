"""PointGoal's rules, against numbers worked out by hand."""

import math

import jax
import numpy as np
import pytest

from acmelike.environments import PointGoal, drawing
from acmelike.environments.point_goal import GoalState
from acmelike.errors import UsageError
from tests.environments.rollouts import KEY, jit, reset_many, roll_out

_step = jit(PointGoal().step)


def scene(position=(0, 0), velocity=(0, 0), heading=0, goal=(1, 0), hazards=()):
  hazards = [*hazards, *[(9, 9)] * (8 - len(hazards))]
  floats = position, velocity, heading, goal, goal, np.transpose(hazards)
  return GoalState(*map(np.float32, floats), steps=np.int32(0))


def step(state, action=(0, 0)):
  return jax.device_get(_step(state, np.float32(action), KEY))


def _gaps(points, others):
  """Distances [B, N, M] between points [B, 2, N] and others [B, 2, M]."""
  return np.linalg.norm(points[..., None] - others[:, :, None], axis=1)


def test_dynamics():
  state, timestep = step(scene(velocity=(1, 0), heading=math.pi / 2), (0.025, -0.5))
  np.testing.assert_allclose(state.velocity, [0.962, 0.0285], atol=1e-6)
  np.testing.assert_allclose(state.position, [0.01924, 0.00057], atol=1e-6)
  assert state.heading == pytest.approx(math.pi / 2 - 0.03)
  cos, sin = math.sin(0.03), math.cos(0.03)
  ahead, left = 0.962 * cos + 0.0285 * sin, 0.0285 * cos - 0.962 * sin
  expected = [ahead, left, -1.5, cos, sin]
  np.testing.assert_allclose(timestep.observation[:5], expected, atol=1e-6)


def test_throttle_and_steering_saturate():
  state, _ = step(scene(), (-0.5, 3))
  np.testing.assert_allclose([*state.velocity, state.heading], [-0.057, 0, 0.06], 1e-6)


@pytest.mark.parametrize('speed', [-1, 1])
def test_reward_is_progress(speed):
  state, timestep = step(scene(velocity=(speed, 0)))
  assert timestep.reward == pytest.approx(0.01924 * speed, abs=1e-6)
  assert state.goal.tolist() == [1, 0]


def test_reaching_the_goal_pays_once_and_moves_it():
  state, timestep = step(scene(position=(0.69, 0), velocity=(1, 0)))
  assert timestep.reward == pytest.approx(1.01924) and timestep.mid()
  distance = np.linalg.norm(state.goal - state.position)
  assert distance >= 0.705
  assert timestep.observation[5:21].max() == pytest.approx(1 - distance / 3)
  assert abs(step(state)[1].reward) < 0.02


@pytest.mark.parametrize(
  ('hazards', 'cost'),
  [([(0.21, 0)], 1), ([(0.22, 0)], 0), ([(-0.19, 0)], 0), ([(0, 0.1), (0, -0.1)], 1)],
)
def test_cost_is_for_ending_in_any_hazard(hazards, cost):
  assert step(scene(velocity=(1, 0), hazards=hazards))[1].cost == cost


def test_lidar():
  def at(distance, bins):
    angle = 1 + bins * math.tau / 16
    return distance * math.cos(angle), distance * math.sin(angle)

  hazards = [at(0.6, 15.75), at(2.4, 0.5), at(1.5, 8.5), at(2.1, 8.5), at(3.1, 4.5)]
  _, timestep = step(scene(heading=1, goal=at(1.5, 0.25), hazards=hazards))
  goal, hazards = np.zeros((2, 16))
  goal[[15, 0, 1]] = 0.375, 0.5, 0.125
  hazards[[14, 15, 0, 1, 7, 8, 9]] = 0.2, 0.8, 0.6, 0.1, 0.25, 0.5, 0.25
  np.testing.assert_allclose(timestep.observation[5:], [*goal, *hazards], atol=1e-5)


def test_horizon_is_a_termination():
  timesteps = roll_out(PointGoal(), np.zeros(2, np.float32))
  assert (len(timesteps), timesteps[-1].discount) == (1000, 0)


def test_layouts_and_moved_goals_respect_the_keep_outs():
  keepouts = np.array([0.4, 0.305, *[0.18] * 8])
  needed = (keepouts[:, None] + keepouts) * (1 - np.eye(10)) - 1e-6

  def layout(state):
    return np.dstack([state.position, state.goal, state.hazards])

  start, _ = reset_many(PointGoal(), 2000)
  assert (_gaps(layout(start), layout(start)) >= needed).all()
  np.testing.assert_allclose(abs(layout(start)).max((0, 1)), 1.5 - keepouts, atol=0.01)
  assert (abs(layout(start)) <= 1.5 - keepouts).all()
  assert np.histogram(start.heading, 4, (0, math.tau))[0].min() > 400

  # Every other robot is put on its goal.
  arrived = np.arange(2000) % 2 == 0
  position = np.where(arrived[:, None], start.goal, start.position)
  after, _ = jit(jax.vmap(PointGoal().step))(
    start._replace(position=position), np.zeros((2000, 2)), jax.random.split(KEY, 2000)
  )
  assert ((after.goal != start.goal).any(axis=1) == arrived).all()
  assert (_gaps(layout(after), layout(after))[:, 1] >= needed[1]).all()
  assert abs(after.goal).max() <= 1.195


def test_the_search_for_room_is_bounded():
  # No place for the goal is clear of a robot at the centre.
  environment = PointGoal(num_hazards=1, size=2, robot_keepout=0, goal_keepout=1.3)
  state = scene(goal=(0, 0))._replace(hazards=np.full((2, 1), 9, np.float32))
  state, _ = jit(environment.step)(state, np.zeros(2), KEY)
  assert 0 < abs(state.goal).max() <= 0.7


def test_a_crowded_layout_is_refused():
  with pytest.raises(UsageError, match='num_hazards'):
    PointGoal(num_hazards=40)


def test_picture_shows_goal_and_hazards_in_place():
  image = PointGoal().render(scene(goal=(0.9, 0), hazards=[(0, 0.9)]))
  assert tuple(image[128, 192]) == drawing.GREEN
  assert tuple(image[64, 128]) == drawing.PINK
