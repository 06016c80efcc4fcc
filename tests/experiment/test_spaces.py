"""Spaces mean the same in simulators, compiled tasks, logs and saved policies."""

import functools
import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from dm_env import specs

import acmelike
from acmelike import core
from acmelike.actors import FeedForwardActor, RandomActor
from acmelike.components import component
from acmelike.core import stored_specs
from acmelike.datasets import Dataset
from acmelike.datasets.minari import minari_writer
from acmelike.environments import ActionRepeat, Pendulum, make_environment
from acmelike.errors import SimulatorError, UsageError
from acmelike.evaluation.episodes import EpisodeRunner, Evaluator
from acmelike.evaluation.fitted_q import logged_steps
from acmelike.networks import PolicyNetwork
from acmelike.networks.observations import to_features
from acmelike.runs import spec_files
from acmelike.runs.policy import Policy
from acmelike.sources.offline import OfflineData
from acmelike.sources.rollout.recording import record_episodes
from tests import commands

pytest.importorskip('gymnasium')

import gymnasium
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

KEY = jax.random.key(0)
VECTOR, CHOICE = Box(0, 1, (1,)), Discrete(2)


class Scripted(gymnasium.Env):
  """Shows `seen`, one after another, and ends at the last."""

  def __init__(self, observations, actions, seen, terminates):
    self.observation_space, self.action_space = observations, actions
    self.seen, self.terminates = seen or [observations.sample()] * 2, terminates

  def reset(self, *, seed=None, options=None):
    self.time = 0
    return self.seen[0], {}

  def step(self, action):
    assert self.action_space.contains(action), repr(action)
    self.time += 1
    is_last = self.time == len(self.seen) - 1
    return self.seen[self.time], 0.0, is_last and self.terminates, is_last, {}


def simulator(observations=VECTOR, actions=CHOICE, seen=(), terminates=True, **options):
  factory = functools.partial(Scripted, observations, actions, seen, terminates)
  return make_environment(factory, num_workers=0, **options)


@component
class Rooms:
  """Episodes of 3 steps in rooms 1 and 2, but for room 7 at one time."""

  stray_at: int = 1
  terminates: bool = True
  bound: float = 1.0

  def observation_spec(self):
    return {'room': specs.BoundedArray((), np.int32, 1, 2)}

  def action_spec(self):
    return specs.BoundedArray((1,), np.float32, -self.bound, self.bound)

  def cost_spec(self):
    return None

  def reset(self, key):
    return jnp.int32(0), core.restart(self._observe(0))

  def step(self, time, action, key):
    ends = {'terminated' if self.terminates else 'truncated': time == 2}
    return time + 1, core.transition(0.0, self._observe(time + 1), **ends)

  def _observe(self, time):
    return {'room': jnp.int32(jnp.where(time == self.stray_at, 7, 1))}


def roll_out(environment):
  actor = RandomActor(core.make_environment_spec(environment))
  return EpisodeRunner(Evaluator(episodes=1), environment, actor).play((), KEY)


def blank_policy(spec):
  network = PolicyNetwork(spec)
  params = core.zeros_like_spec(jax.eval_shape(network.init, KEY))
  return Policy(FeedForwardActor(network), params, spec)


def load(tmp_path, observations, environment=None, actions=None, **settings):
  steps = len(observations)
  actions = np.linspace(-1, 1, steps)[:, None] if actions is None else actions
  ends = {'rewards': np.zeros(steps), 'terminals': np.arange(steps) % 10 == 9}
  np.savez(tmp_path / 'log.npz', observations=observations, actions=actions, **ends)
  dataset = Dataset(str(tmp_path / 'log.npz'), validation_share=0, **settings)
  return OfflineData(dataset, lambda _: environment, 0)


@pytest.mark.parametrize('shape', [(5, 5), (5, 5, 2), (4, 5, 5, 2)])
def test_a_board_of_flags_is_bright_from_a_simulator_and_from_a_log(tmp_path, shape):
  boards = np.ones((10, *shape), np.uint8)
  simulated = simulator(Box(0, 1, shape, np.uint8)).observation_spec()
  for spec in simulated, load(tmp_path, boards).spec.observations:
    (image,) = to_features(spec, boards).images
    assert image.shape[1:3] == (5, 5)
    assert (image == 255).all()


@pytest.mark.parametrize('shape', [(32, 32), (32, 40, 3), (2, 32, 40, 3)])
@pytest.mark.parametrize(
  ('dtype', 'low', 'high'),
  [(np.float32, 0, 1), (np.float64, -1, 1), (np.int64, 0, 255), (bool, 0, 1)],
)
def test_pixels_of_any_dtype_are_an_image(tmp_path, shape, dtype, low, high):
  frames = np.stack([np.full(shape, x, dtype) for x in [low, high] * 5])
  for spec in (
    simulator(Box(low, high, shape, dtype)).observation_spec(),
    specs.BoundedArray(shape, dtype, low, high),
    load(tmp_path, frames).spec.observations,
  ):
    features = to_features(spec, frames[:2])
    assert features.continuous.size == features.categories.size == 0
    ((darkest, brightest),) = features.images
    assert darkest.shape[0] == 32
    assert (darkest == 0).all()
    assert (brightest == 255).all()


@pytest.mark.parametrize(
  ('shape', 'high'), [((64, 40), 1), ((4, 8, 64), 1), ((1024,), 1), ((32, 32), 90)]
)
def test_a_history_of_sensors_is_no_image(tmp_path, shape, high):
  values = np.random.default_rng(0).uniform(0, high, (10, *shape))
  simulated = simulator(Box(0, high, shape)).observation_spec()
  for spec in simulated, load(tmp_path, values).spec.observations:
    assert not to_features(spec, values).images


@pytest.mark.parametrize('high', [0.2, 1.001])
def test_logged_pixels_may_be_dark_or_overshoot(tmp_path, high):
  frames = np.random.default_rng(0).uniform(-0.001, high, (10, 32, 32))
  assert to_features(load(tmp_path, frames).spec.observations, frames).images


NESTED = Dict(a=Tuple([VECTOR, Discrete(2, start=5)]))
GREY = np.full((32, 32), 1.1, np.float32)
STRAYS = {
  'above': (Discrete(3), 0, 3, r'observation = 3, .* 0 to 2'),
  'below': (Discrete(3, start=1), 1, 0, r'observation = 0, .* 1 to 3'),
  'uneven': (MultiDiscrete([9, 2]), [8, 1], [0, 4], r'observation\[1\] = 4, .* 0 to 1'),
  'flags': (MultiBinary(2), [0, 1], [-1, 0], r'observation\[0\] = -1'),
  'nested': (NESTED, {'a': ([9], 5)}, {'a': ([9], 2)}, r"\['a'\]\[1\] = 2, .* 5 to 6"),
  'board': (Box(0, 1, (1, 2), np.uint8), [[0, 1]], [[0, 255]], r'\[0, 1\] = 255'),
  'unscaled': (Box(0, 1, GREY.shape), GREY, 250 * GREY, r'= 275.0, .* pixels from 0'),
}


@pytest.mark.parametrize(('space', 'good', 'bad', 'words'), STRAYS.values(), ids=STRAYS)
def test_a_stray_is_refused_from_a_simulator_and_by_a_policy(space, good, bad, words):
  environment = simulator(space, seen=[good] * 20 + [bad, good])
  with pytest.raises(UsageError, match=words):
    roll_out(environment)
  policy = blank_policy(core.make_environment_spec(environment))
  policy(good)
  with pytest.raises(UsageError, match=words):
    policy(bad)


def test_no_cast_hides_a_stray():
  parts = specs.DiscreteArray(3), specs.Array((1, 1), np.uint8)
  policy = blank_policy(core.EnvironmentSpec(parts, specs.DiscreteArray(2)))
  policy((2.0, [[255]]))
  for room, pixel, value in (1.5, 0, 1.5), (2**32, 0, 2**32), (0, 256, 256):
    with pytest.raises(UsageError, match=f'= {value},'):
      policy((np.array(room), np.array([[pixel]])))
  with pytest.raises(SimulatorError, match=r'returned 0\.7 in its observation'):
    simulator(Discrete(2), seen=[0.7, 1])


@pytest.mark.parametrize('on_host', [True, False])
def test_a_last_observation_may_stray_only_if_no_value_follows(on_host):
  def make(terminates):
    if on_host:
      return simulator(Discrete(2), seen=[0, 7], terminates=terminates)
    return Rooms(3, terminates)

  roll_out(make(terminates=True))
  with pytest.raises(UsageError, match='= 7'):
    roll_out(make(terminates=False))


def test_a_compiled_stray_stops_recording_and_training(tmp_path, monkeypatch):
  actor = RandomActor(core.make_environment_spec(Rooms()))
  with pytest.raises(UsageError, match=r"observation\['room'\] = 7"):
    record_episodes(Rooms(), actor, (), KEY, episodes=1)
  # As if only training came upon it.
  monkeypatch.setattr('acmelike.evaluation.episodes.refuse_strays', lambda *_: None)
  with pytest.raises(UsageError, match=r"observation\['room'\] = 7"):
    acmelike.train(commands.TINY, ['ENV=@Rooms'], run_dir=tmp_path)


def test_a_stray_in_a_log_is_refused_with_its_place(tmp_path):
  rooms, actions = np.ones(30, int), np.zeros(30, int)
  rooms[24] = 0
  with pytest.raises(UsageError, match=r'2[45].* observation = 0, .* 1 to 3'):
    load(tmp_path, rooms, simulator(Discrete(3, start=1)), actions)


@pytest.mark.parametrize('bound', [1e10, 1e20, float(np.finfo(np.float32).max)])
def test_huge_bounds_are_no_bounds(tmp_path, bound):
  space = Box(-bound, bound, (1,), np.float64)
  data = load(tmp_path, np.zeros((10, 1)), action_bounds=(-bound, bound))
  found = map(core.make_environment_spec, (simulator(space, space), Rooms(bound=bound)))
  for spec in (*found, data.spec):
    assert PolicyNetwork(spec).to_action(jnp.array([0.5])) == 0.5


def test_large_bounds_that_are_meant_stay():
  low, high = np.array([[0, 2.4e10, -2e10, 3], [1e9, 2.8e10, 5, 1e10]])
  spec = core.make_environment_spec(simulator(actions=Box(low, high, dtype=float)))
  assert spec.actions.minimum == pytest.approx([0, 2.4e10, -np.inf, 3])
  assert spec.actions.maximum == pytest.approx([1e9, 2.8e10, 5, np.inf])


def test_a_pinned_float64_reaches_the_simulator_and_fits_its_log(tmp_path):
  pinned = np.array([0.1, 0.7])
  environment = simulator(actions=Box(pinned, pinned, dtype=np.float64))
  roll_out(environment)
  load(tmp_path, np.zeros((10, 1)), environment, np.tile(pinned, (10, 1)))


def test_a_policy_keeps_to_the_bounds_that_a_log_was_given(tmp_path):
  actions, bounds = np.full((10, 1), 0.1), (0.1, 0.1)
  data = load(tmp_path, np.zeros((10, 1)), None, actions, action_bounds=bounds)
  assert blank_policy(data.spec)([0]).tolist() == [0.1]


@pytest.mark.parametrize(
  ('make', 'repeat'),
  [
    (Pendulum, 1),
    (lambda: simulator(action_repeat=3), 3),
    (lambda: make_environment('Pendulum', action_repeat=4), 4),
    (lambda: make_environment(ActionRepeat(Pendulum(), 2), action_repeat=3), 6),
  ],
)
def test_a_policy_knows_its_action_repeat(make, repeat):
  stored = json.dumps(spec_files.encode(core.make_environment_spec(make())))
  assert blank_policy(spec_files.decode(json.loads(stored))).action_repeat == repeat


def test_a_log_hands_on_the_action_repeat_that_it_was_recorded_with(tmp_path):
  data, path = load(tmp_path, np.zeros((10, 3))), str(tmp_path / 'held-v0')
  metadata = {'acmelike_environment_settings': 'make_environment.action_repeat = 4'}
  minari_writer.write_minari(data.episodes, path, *data.spec[:2], metadata)
  for environment in None, ActionRepeat(Pendulum(), 4):
    data = OfflineData(Dataset(path), lambda _, x=environment: x, 0)
    assert data.spec.actuation.repeat == 4
  with pytest.raises(UsageError, match=r'Bind make_environment\.action_repeat = 4'):
    OfflineData(Dataset(path), lambda _: Pendulum(), 0)


def test_a_stored_spec_does_not_stand_for_a_space_that_has_grown():
  def spec(high):
    board = specs.BoundedArray((2, 2), np.uint8, 0, high)
    return core.EnvironmentSpec(board, specs.BoundedArray((), np.float32, 0, high))

  assert stored_specs.continued(spec(3), spec(1)) == spec(3)
  assert stored_specs.continued(spec(1), spec(3)).actions == spec(1).actions


RNG = np.random.default_rng(0)
SIGNAL = RNG.uniform(-1, 1, 1000)
COLUMNS = {
  'constant': np.full(1000, 21.0),
  'noisy': 21 + 1e-3 * RNG.normal(size=1000),
  'glitch': np.where(np.arange(1000) == 3, 21.01, 21.0),
  'tiny': 1e-6 * SIGNAL,
  'ordinary': SIGNAL,
}


def test_logged_columns_are_neither_blown_up_nor_drowned(tmp_path):
  logged = np.float32(list(COLUMNS.values())).T
  data = load(tmp_path, logged)
  policy = PolicyNetwork(
    data.spec,
    normalize_observations=True,
    observation_statistics=data.observation_statistics,
    observation_clip=None,
  )
  params = jax.eval_shape(policy.init, KEY)
  params = params._replace(statistics=policy.initial_statistics())
  later = np.float32([[21.1, 21.1, 21.1, 5e-7, 9]])
  ((constant, noisy, glitch, tiny, ordinary),) = policy.features(
    params, later
  ).continuous
  assert constant == glitch == 0
  assert 0 < noisy < 2
  assert 0.4 < tiny < 1
  assert ordinary == pytest.approx((9 - SIGNAL.mean()) / (SIGNAL.std() + 1e-3), 1e-4)


def test_fitted_q_neither_blows_up_nor_drowns_a_column(tmp_path):
  data = load(
    tmp_path, np.float32([COLUMNS[k] for k in ('constant', 'noisy', 'tiny')]).T
  )
  log = logged_steps.LoggedSteps(
    data, RandomActor(data.spec), (), False, 500, np.random.default_rng(0)
  )
  states, _ = log.visit(np.arange(1000), after=True)
  assert np.abs(states).max() < 5
  np.testing.assert_allclose(states.std(axis=0), [0, 1, 1], atol=0.1)
