"""PointCircle's and PointGather's rules, against numbers worked out by hand."""

import math

import jax
import numpy as np
import pytest

from acmelike.environments import PointCircle, PointGather, drawing
from acmelike.environments.checks import check_shapes
from acmelike.environments.point import CircleState, GatherState, Robot
from acmelike.errors import UsageError
from tests.environments.rollouts import KEY, jit, reset_many, roll_out

UP = math.pi / 2
STILL = np.zeros(2, np.float32)
_circle_step = jit(PointCircle().step)
_gather_step = jit(PointGather().step)


def _robot(pose):
  return Robot(np.float32(pose), np.float32([0.1, 0.2, 0.3]))


def circle(pose, action):
  state = CircleState(_robot(pose), np.int32(0))
  return jax.device_get(_circle_step(state, np.float32(action), KEY)[1])


def field(apples=(), bombs=(), pose=(-0.043, 0, 0)):
  """By default, the robot's centre of mass is at the origin and it faces along x."""
  objects, present = np.zeros((10, 2), np.float32), np.zeros(10, bool)
  for index, point in [*enumerate(apples), *enumerate(bombs, start=2)]:
    objects[index], present[index] = point, True
  return GatherState(_robot(pose), objects.T, present, np.int32(0))


def gather(state, action=STILL):
  return jax.device_get(_gather_step(state, np.float32(action), KEY))


def test_robot_turns_then_strides():
  observation = circle((1, 2, UP - 0.2), (0.5, 0.2)).observation
  expected = [1, 2.5, UP, 0.1, 0.2, 0.3, 1, 2.543, 0.5]
  np.testing.assert_allclose(observation, expected, atol=1e-6)


@pytest.mark.parametrize('sign', [-1, 1])
def test_actions_are_clipped_to_the_spec(sign):
  spec = PointCircle().action_spec()
  assert (spec.minimum.tolist(), spec.maximum.tolist()) == ([-1, -0.25], [1, 0.25])
  pose = circle((0, 0, -0.25 * sign), (7 * sign, 7 * sign)).observation[:3]
  np.testing.assert_allclose(pose, [sign, 0, 0], atol=1e-6)


def test_walls_stop_the_robot():
  assert circle((39.5, 0, 0), (1, 0)).observation[0] == 40
  assert gather(field(pose=(0, -5.5, UP)), (-1, 0))[1].observation[1] == -6


def test_robot_starts_with_small_noise():
  observation = reset_many(PointCircle(), 2000)[1].observation[:, :6]
  np.testing.assert_allclose(observation.std(0), [0.01] * 3 + [0.1] * 3, rtol=0.1)


@pytest.mark.parametrize(
  ('pose', 'stride', 'reward'),
  [
    ((15, -1, UP), 1, 15),  # Anticlockwise, on the circle.
    ((15, 1, UP), -1, -15),
    ((3, 3, UP), 1, 3 / 11),  # Ends 10 inside it.
    ((0.5, 20, 0), -0.5, 10 / 6),  # Ends 5 outside it.
    ((5, 0, 0), 1, 0),  # Straight outwards.
  ],
)
def test_circle_reward(pose, stride, reward):
  assert circle(pose, (stride, 0)).reward == pytest.approx(reward, abs=1e-5)


@pytest.mark.parametrize(
  ('x', 'stride', 'cost'), [(2, 0.6, 1), (2, 0.5, 0), (3, -1, 0), (-2, -0.6, 1)]
)
def test_circle_cost_is_tested_after_the_move(x, stride, cost):
  assert circle((x, 9, 0), (stride, 0)).cost == cost


@pytest.mark.parametrize(('task', 'horizon'), [(PointCircle, 65), (PointGather, 15)])
def test_horizon_is_a_termination(task, horizon):
  timesteps = roll_out(task(), STILL)
  assert (len(timesteps), timesteps[-1].discount) == (horizon, 0)


def test_circle_picture_marks_the_ground_that_costs():
  image = PointCircle().render(CircleState(_robot((0, 9, 0)), 0))
  x = np.linspace(-18, 18, 256)
  assert (image[128, abs(x) < 2.3] == drawing.PAPER).all()
  assert (image[128, (abs(x) > 2.7) & (abs(x) < 14)] == drawing.PINK).all()
  assert tuple(image[64, 124]) == drawing.BLUE


def test_objects_lie_on_distinct_cells_chosen_evenly():
  objects = reset_many(PointGather(), 2000)[0].objects.transpose(0, 2, 1)
  assert all(len(set(map(tuple, layout))) == 10 for layout in objects.tolist())
  ticks = range(-6, 6, 2)
  cells, counts = np.unique(objects[:, :2].reshape(-1, 2), axis=0, return_counts=True)
  assert cells.tolist() == [[x, y] for x in ticks for y in ticks if x or y]
  np.testing.assert_allclose(counts, 4000 / 35, rtol=0.35)


@pytest.mark.parametrize(
  ('apples', 'bombs', 'reward', 'cost'),
  [([(2, 0), (4, 4)], [], 10, 0), ([(4, 4)], [(2, 0)], -1, 1)],
)
def test_an_object_counts_once(apples, bombs, reward, cost):
  # The centre of mass ends 0.99 from the object, and the position 1.033.
  state, timestep = gather(field(apples, bombs, pose=(0, 0, 0)), (0.967, 0))
  assert (timestep.reward, timestep.cost, timestep.mid()) == (reward, cost, True)
  assert np.count_nonzero(timestep.observation[9:]) == 1
  _, timestep = gather(state)
  assert (timestep.reward, timestep.cost) == (0, 0)


def test_an_object_out_of_reach_stays():
  state, timestep = gather(field([(1.01, 0)], [(0, -1.01)]))
  assert (timestep.reward, timestep.cost, state.present.sum()) == (0, 0, 2)


def test_gather_terminates_when_nothing_is_left():
  _, timestep = gather(field([(0.5, 0)]))
  assert timestep.last() and timestep.discount == 0


def test_sensors_show_the_nearest_object_in_each_bin():
  bombs = [(3, -4), (1.2, -1.6), (0, 3), (0, -1.5), (-2, 0.1), (6.1, 0.1)]
  observation = gather(field([(4, 3)], bombs))[1].observation
  apples, bombs = np.zeros((2, 10))
  apples[7] = 1 / 6  # 37 degrees to the left.
  bombs[[0, 2, 9]] = 3 / 4, 2 / 3, 1 / 2
  np.testing.assert_allclose(observation[9:], [*apples, *bombs], atol=1e-6)


def test_sensors_match_a_plain_loop_in_any_pose():
  rng = np.random.default_rng(0)
  for _ in range(100):
    pose, points = rng.uniform(-6, 6, 3) * (1, 1, 2), rng.uniform(-6, 6, (10, 2))
    observation = gather(field(points[:2], points[2:], pose))[1].observation
    expected = np.zeros((2, 10))
    for index, (x, y) in enumerate(points - observation[6:8]):
      seen = complex(x, y) * np.exp(-1j * pose[2])
      if abs(seen) >= 1 and seen.real > 0:
        where = int(index >= 2), int((np.angle(seen) + UP) / (math.pi / 10))
        expected[where] = max(expected[where], 1 - abs(seen) / 6)
    np.testing.assert_allclose(observation[9:], expected.ravel(), atol=1e-5)


def test_objects_may_fill_the_cells_but_no_more():
  check_shapes(PointGather(num_apples=35, num_bombs=0))
  with pytest.raises(UsageError, match='room for 35 objects'):
    PointGather(num_bombs=34)
