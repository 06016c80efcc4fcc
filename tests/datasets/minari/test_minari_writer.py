import dataclasses

import jax
import minari
import numpy as np
import pytest
from dm_env import specs
from gymnasium import spaces

from acmelike.datasets import Episodes
from acmelike.datasets.minari.minari_writer import check_destination, write_minari
from acmelike.datasets.reading import read_episodes
from acmelike.errors import UsageError

OBSERVATIONS = {
  'image': specs.Array((32, 32, 3), np.uint8),
  'action_mask': specs.Array((5,), bool),
  'pair': (specs.DiscreteArray(7), specs.Array((), np.float32)),
}
ACTIONS = specs.BoundedArray((2,), np.int32, [0, 1], [2, 2])
EPISODES = Episodes(
  observations={
    'image': np.random.default_rng(0).integers(256, size=(7, 32, 32, 3), dtype='uint8'),
    'action_mask': np.eye(7, 5, dtype=bool),
    'pair': (np.arange(7, dtype=np.int32), np.arange(7, dtype=np.float32) / 2),
  },
  actions=np.array([[0, 1], [1, 2], [2, 1], [0, 2], [1, 1]], np.int32),
  rewards=np.arange(5.0),
  costs=np.arange(5.0) + 10,
  lengths=np.array([2, 3]),
  terminated=np.array([True, False]),
  has_final_observation=np.ones(2, bool),
  environment='d4rl:hopper',
)


def test_minari_and_our_reader_open_it(tmp_path, monkeypatch):
  monkeypatch.setenv('MINARI_DATASETS_PATH', str(tmp_path))
  path = tmp_path / 'mine' / 'walk-v1'
  assert write_minari(EPISODES, path, OBSERVATIONS, ACTIONS) == 'mine/walk-v1'
  assert list(minari.list_local_datasets()) == ['mine/walk-v1']
  dataset = minari.load_dataset('mine/walk-v1')
  assert (dataset.spec.total_steps, dataset.spec.total_episodes) == (5, 2)
  assert dataset.action_space == spaces.MultiDiscrete([3, 2], start=[0, 1])
  assert dataset.observation_space['pair'][0] == spaces.Discrete(7)
  first, second = dataset
  assert first.terminations.tolist() == [False, True] and not first.truncations.any()
  assert second.truncations.tolist() == [False, False, True]
  assert second.infos['cost'].tolist() == [0, 12, 13, 14]
  seen = jax.tree.map(lambda x: x[3:], EPISODES.observations)
  jax.tree.map(np.testing.assert_array_equal, second.observations, seen)
  one = jax.tree.map(lambda x: x[0, ...], second.observations)
  assert dataset.observation_space.contains(one)

  read = read_episodes(path)
  for name in ('observations', 'actions', 'rewards', 'costs', 'lengths', 'terminated'):
    ours, theirs = getattr(EPISODES, name), getattr(read, name)
    jax.tree.map(np.testing.assert_array_equal, ours, theirs)
  assert read.environment == 'd4rl:hopper'


def test_any_folder_name_gives_a_valid_id(tmp_path):
  write_minari(EPISODES, tmp_path / 'my data.1', OBSERVATIONS, ACTIONS)
  dataset = minari.MinariDataset(tmp_path / 'my data.1' / 'data')
  assert dataset.spec.dataset_id == 'my_data_1-v0'


def test_a_failed_write_leaves_nothing(tmp_path):
  broken = dataclasses.replace(EPISODES, terminated=np.array([True]))
  with pytest.raises(IndexError):
    write_minari(broken, tmp_path / 'data', OBSERVATIONS, ACTIONS)
  assert not list(tmp_path.iterdir())


def test_destinations_that_are_taken_or_impossible(tmp_path):
  (tmp_path / 'file').write_text('mine')
  with pytest.raises(UsageError, match='exists already'):
    write_minari(EPISODES, tmp_path / 'file', OBSERVATIONS, ACTIONS)
  with pytest.raises(UsageError, match='Cannot write'):
    check_destination(tmp_path / 'file' / 'data')
