"""Datasets that Minari itself wrote."""

import json
import shutil

import gymnasium
import h5py
import jax
import minari
import numpy as np
import pyarrow as pa
import pytest
from gymnasium import spaces
from minari.data_collector import EpisodeBuffer
from numpy.testing import assert_allclose, assert_array_equal

from acmelike.datasets import environment_names, read_episodes
from acmelike.datasets.description import describe, describe_in_words
from acmelike.environments.host.spaces import from_gymnasium
from tests.datasets.logs import assert_same_episodes, read, refusal

pytestmark = pytest.mark.filterwarnings('ignore::UserWarning')
each_storage = pytest.mark.parametrize('storage', ['hdf5', 'arrow', 'parquet'])
NAME = 'tests/log-v0'
BOX = spaces.Box(-2, 3, (2,))
NESTED = spaces.Dict(
  place=spaces.Box(-1, 1, (2, 3), np.float64),
  parts=spaces.Tuple([spaces.Discrete(5), spaces.Box(0, 255, (4, 4, 3), np.uint8)]),
)


@pytest.fixture(autouse=True)
def _root(tmp_path, monkeypatch):
  monkeypatch.setenv('MINARI_DATASETS_PATH', str(tmp_path))


def create(storage, observation_space=BOX, action_space=BOX, lengths=(3, 2)):
  def sample(space, count):
    return jax.tree.map(lambda *x: np.stack(x), *[space.sample() for _ in range(count)])

  observation_space.seed(0)
  action_space.seed(0)
  buffers = [
    EpisodeBuffer(
      observations=sample(observation_space, steps + 1),
      actions=sample(action_space, steps),
      rewards=list(np.arange(steps) + i / 2),
      terminations=[False] * (steps - 1) + [i % 2 == 0],
      truncations=[False] * (steps - 1) + [i % 3 == 0],
      infos={'cost': np.arange(steps + 1.0) if i else list(range(steps + 1))},
    )
    for i, steps in enumerate(lengths)
  ]
  dataset = minari.create_dataset_from_buffers(
    NAME,
    buffers,
    observation_space=observation_space,
    action_space=action_space,
    data_format=storage,
  )
  return dataset, buffers


@each_storage
@pytest.mark.parametrize(
  ('seen', 'action', 'bounds', 'lengths'),
  [
    (NESTED, BOX, [[-2, -2], [3, 3]], [1, 4]),
    (spaces.Discrete(9), spaces.Discrete(3, start=1), [1, 3], range(1, 13)),
    (BOX, spaces.MultiDiscrete([2, 3]), [[0, 0], [1, 2]], [2]),
  ],
)
def test_it_reads_back_whole(tmp_path, storage, seen, action, bounds, lengths):
  _, buffers = create(storage, seen, action, lengths)
  episodes = read(NAME)

  def compare(found, *parts):
    dtype = {'f': 'f4', 'i': 'i4', 'u': 'u1'}[parts[0].dtype.kind]
    assert_array_equal(found, np.concatenate(parts).astype(dtype), strict=True)

  jax.tree.map(compare, episodes.observations, *[b.observations for b in buffers])
  compare(episodes.actions, *[b.actions for b in buffers])
  assert_array_equal(episodes.rewards, np.concatenate([b.rewards for b in buffers]))
  assert_array_equal(episodes.costs, [t + 1 for n in lengths for t in range(n)])
  assert_array_equal(episodes.lengths, lengths)
  assert_array_equal(episodes.terminated, np.arange(len(lengths)) % 2 == 0)
  assert_array_equal(episodes.action_bounds, bounds)
  assert episodes.has_final_observation.all()
  assert describe_in_words(describe(read(tmp_path / NAME)))['format'].startswith(
    'Minari'
  )
  streamed = read_episodes(NAME, stream=True, shard_dir=tmp_path / 'shards')
  assert_same_episodes(streamed, episodes)
  assert describe(streamed) == describe(episodes)


@pytest.mark.parametrize('storage', ['hdf5', 'arrow'])
def test_jpeg_images_are_decoded_as_minari_does(storage):
  dataset, _ = create(storage, spaces.Box(0, 255, (32, 40, 3), np.uint8), lengths=[3])
  assert_array_equal(read(NAME).observations, dataset[0].observations, strict=True)


@each_storage
def test_text_is_left_out_as_it_is_from_an_environment(storage):
  text = spaces.Text(9)
  image = spaces.Box(0, 255, (7, 7, 3), np.uint8)
  space = spaces.Dict(image=image, mission=text, pair=spaces.Tuple([text, BOX]))
  samples = [space.sample() for _ in range(3)]
  seen = jax.tree.map(lambda *x: list(x), *samples)
  buffer = EpisodeBuffer(
    observations=seen,
    actions=np.zeros((2, 2), 'f4'),
    rewards=[0.0, 1.0],
    terminations=[False, True],
    truncations=[False, False],
  )
  minari.create_dataset_from_buffers(
    NAME, [buffer], observation_space=space, action_space=BOX, data_format=storage
  )
  episodes = read(NAME)
  live = from_gymnasium(space, BOX).observations
  assert jax.tree.structure(episodes.observations) == jax.tree.structure(live)
  assert_array_equal(episodes.observations['image'], seen['image'])
  assert_array_equal(episodes.observations['pair'][1], seen['pair'][1])
  assert 'observations/mission' in describe_in_words(describe(episodes))['guessed']


class Charging(gymnasium.Wrapper):
  """A step's costs follow from its action. The reset's are no step's."""

  def __init__(self, env, charge):
    super().__init__(env)
    self._charge = charge

  def reset(self, **options):
    return self.env.reset(**options)[0], {'cost': self._charge(99.0)}

  def step(self, action):
    return *self.env.step(action)[:4], {'cost': self._charge(float(action[0]))}


@each_storage
@pytest.mark.parametrize(
  'charge', [lambda x: x, lambda x: {'heat': x, 'wear': 2 * x}], ids=['one', 'named']
)
def test_each_cost_is_that_of_its_own_step(storage, charge):
  env = Charging(gymnasium.make('Pendulum-v1', max_episode_steps=3), charge)
  env = minari.DataCollector(env, record_infos=True, data_format=storage)
  actions = np.arange(1, 7) / 4
  for episode in actions.reshape(2, 3, 1):
    env.reset(seed=0)
    for action in episode:
      env.step(np.float32(action))
  env.create_dataset(NAME)
  np.testing.assert_equal(read(NAME).costs, charge(actions))


def test_a_collectors_dataset_names_its_environment():
  env = minari.DataCollector(gymnasium.make('Pendulum-v1', g=5.0, max_episode_steps=4))
  env.reset(seed=0)
  rewards = [env.step(np.float32([0.5]))[1] for _ in range(4)]
  env.create_dataset(NAME)
  episodes = read(NAME)
  assert_allclose(episodes.rewards, rewards)
  assert episodes.environment == 'gymnasium:Pendulum-v1'
  assert "{'g': 5.0}" in episodes.guesses[0]


@pytest.mark.parametrize(
  ('metadata', 'expected'),
  [
    ({'acmelike_environment': 'Pendulum', 'env_spec': '{"id": "A-v0"}'}, 'Pendulum'),
    ({'acmelike_environment': 'd4rl:hopper'}, 'd4rl:hopper'),
    ({'acmelike_environment': 'gymnasium:this:A-v0'}, None),
    ({'acmelike_environment': 'my.module'}, None),
    ({'env_spec': '{"id": "this:A-v0"}'}, None),
    (
      {'env_spec': '{"id": "ALE/Pong-v5", "entry_point": "a:b"}'},
      'gymnasium:ALE/Pong-v5',
    ),
  ],
)
def test_a_file_cannot_name_a_module(metadata, expected):
  assert environment_names.from_minari(metadata)[0] == expected


def test_what_is_missing_or_wrong(tmp_path):
  assert 'minari download D4RL/pen/human-v2' in refusal(read, 'D4RL/pen/human-v2')
  create('hdf5')
  assert 'Name one' in refusal(read, tmp_path)
  data = tmp_path / NAME / 'data'
  with h5py.File(data / 'main_data.hdf5', 'a') as file:
    file['episode_1/actions'][1, 0] = np.nan
  assert "episode_1, 'actions', row 1: nan" in refusal(read, NAME)
  with h5py.File(data / 'main_data.hdf5', 'a') as file:
    file['episode_0/observations'].resize((3, 2))
  assert "'observations' has 3 rows, but 3 rewards call for 4" in refusal(read, NAME)
  metadata = json.loads((data / 'metadata.json').read_text())
  (data / 'metadata.json').write_text(json.dumps({**metadata, 'total_steps': 10**14}))
  assert 'does not fit on disk' in refusal(read, NAME)


def test_arrow_that_is_incomplete_or_compressed(tmp_path):
  create('arrow')
  shutil.rmtree(tmp_path / NAME / 'data/1')
  assert 'It is incomplete' in refusal(read, NAME)
  path = tmp_path / NAME / 'data/0/part-0.arrow'
  table = pa.ipc.open_file(path.read_bytes()).read_all()
  options = pa.ipc.IpcWriteOptions(compression='lz4')
  with pa.ipc.new_file(path, table.schema, options=options) as writer:
    writer.write(table)
  assert 'is compressed' in refusal(read, NAME)
