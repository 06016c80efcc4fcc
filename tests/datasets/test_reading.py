"""Each format gives back what was written to it, or says what is wrong and where."""

import gzip
import json
import subprocess
import sys
import tracemalloc
import zipfile

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal

from acmelike.datasets import environment_names, read_episodes
from acmelike.datasets.description import describe, describe_in_words
from acmelike.errors import UsageError
from acmelike.utils import limits
from tests.datasets.logs import WRITERS, random_log, read, read_text, refusal, write

each_format = pytest.mark.parametrize('suffix', WRITERS)


def assert_holds(episodes, arrays, seen):
  ends = np.flatnonzero(arrays['terminals'] | arrays['timeouts'])
  assert_array_equal(episodes.observations, seen, strict=True)
  assert_array_equal(episodes.actions, arrays['actions'])
  assert_array_equal(episodes.rewards, arrays['rewards'], strict=True)
  assert_array_equal(episodes.costs, arrays['costs'], strict=True)
  assert_array_equal(episodes.lengths, np.diff(ends, prepend=-1), strict=True)
  assert_array_equal(episodes.terminated, arrays['terminals'][ends], strict=True)


@each_format
def test_round_trip_whatever_the_size_of_blocks(tmp_path, suffix, monkeypatch):
  for seed in range(6):
    monkeypatch.setattr(limits, 'BLOCK_BYTES', [2**20, 300, 1000][seed % 3])
    arrays, seen = random_log(seed, discrete=seed % 2)
    episodes = read(write(tmp_path / f'{seed}.{suffix}', arrays))
    assert_holds(episodes, arrays, seen)
    assert episodes.has_final_observation.all()
    assert episodes.actions.dtype == (np.int32 if seed % 2 else np.float32)


@each_format
def test_an_unknown_successor_is_never_the_next_episodes_start(tmp_path, suffix):
  arrays, seen = random_log(7)
  del arrays['next_observations']
  episodes = read(write(tmp_path / f'log.{suffix}', arrays))
  finals = np.cumsum(episodes.lengths + 1) - 1
  seen[finals] = seen[finals - 1]
  assert_holds(episodes, arrays, seen)
  assert not episodes.has_final_observation.any()


@each_format
def test_shards_in_folders_globs_gzip_and_zip(tmp_path, suffix):
  arrays, seen = random_log(0)
  folder = tmp_path / 'logs'
  folder.mkdir()
  (folder / 'README.md').write_text('Notes')
  parts = np.array_split(np.arange(len(arrays['rewards'])), 3)
  with zipfile.ZipFile(tmp_path / 'all.zip', 'w', zipfile.ZIP_DEFLATED) as archive:
    for number, rows in zip((2, 9, 10), parts, strict=True):
      path = write(
        folder / f'{number}.{suffix}', {k: v[rows] for k, v in arrays.items()}
      )
      archive.write(path, path.name)
      (tmp_path / f'{path.name}.gz').write_bytes(gzip.compress(path.read_bytes()))
  for source in ('logs', f'**/*.{suffix}', '*.gz', 'all.zip'):
    assert_holds(read(tmp_path / source), arrays, seen)
  assert 'README.md' in read(folder).guesses[0]


@pytest.mark.parametrize(
  ('suffix', 'place'),
  [
    ('h5', "row 8, column 'observations[1]'"),
    ('npz', "row 8, column 'observations[1]'"),
    ('csv', "row 10, column 'observations_1'"),
    ('parquet', "row 9, column 'observations[1]'"),
    ('jsonl', "line 9, column 'observations[1]'"),
    ('json', "line 2, item 1, column 'observations[1]'"),
  ],
)
@pytest.mark.parametrize('value', [np.nan, -np.inf, 1e39])
def test_a_value_that_is_not_finite_is_located(tmp_path, suffix, place, value):
  arrays, _ = random_log(0)
  arrays['observations'] = arrays['observations'].astype('f8')
  arrays['observations'][8, 1] = value
  path = write(tmp_path / f'log.{suffix}', arrays)
  assert refusal(read, path).startswith(f'{path}, {place}: ')
  episodes = read(path, drop_bad_rows=True)
  assert_array_equal(episodes.rewards, np.delete(arrays['rewards'], 8))
  assert list(episodes.dropped.values()) == [1]
  assert 8 in episodes.starts


@each_format
def test_a_damaged_file_is_read_or_refused_but_never_crashes(tmp_path, suffix):
  path = write(tmp_path / f'log.{suffix}', random_log(1)[0])
  data, rng = path.read_bytes(), np.random.default_rng(0)
  for size in (0, 3, len(data) // 2, len(data) - 30):
    path.write_bytes(data[:size])
    assert str(path) in refusal(read, path)
  for index in rng.integers(len(data), size=15 * (suffix != 'h5')):
    path.write_bytes(data[:index] + rng.bytes(1) + data[index + 1 :])
    try:
      read(path)
    except UsageError as error:
      assert str(path) in str(error)


@pytest.mark.parametrize('suffix', ['h5', 'npz', 'json'])
def test_arrays_of_unequal_length(tmp_path, suffix):
  arrays, _ = random_log(0)
  arrays['actions'] = arrays['actions'][:-1]
  assert "'actions'" in refusal(read, write(tmp_path / f'log.{suffix}', arrays))


def test_paths_that_hold_no_dataset(tmp_path):
  assert 'holds no .csv' in refusal(read, tmp_path)
  assert 'No file matches' in refusal(read, tmp_path / '*.csv')
  write(tmp_path / 'log.csv', random_log(0)[0])
  assert "Did you mean 'log.csv'" in refusal(read, tmp_path / 'logs.csv')
  write(tmp_path / 'log.npz', random_log(0)[0])
  assert 'one format' in refusal(read, tmp_path)
  write(tmp_path / 'other.csv', random_log(1)[0])
  assert 'log.csv has' in refusal(read, tmp_path / '*.csv')
  assert 'a pickle' in refusal(read_text, tmp_path, b'\x80\x04N.', 'log.pkl')
  unknown = write(tmp_path / 'x.h5', {'x': np.zeros(3)})
  assert "It has 'x'. Bind Layout.observation" in refusal(read, unknown)


def test_images_and_whole_observations_keep_their_type(tmp_path):
  images = np.arange(72, dtype=np.uint8).reshape(3, 2, 4, 3)
  rest = {'actions': np.arange(3), 'rewards': np.ones(3)}
  for seen, dtype in ((np.asfortranarray(images), 'u1'), (np.arange(3), 'i4')):
    episodes = read(write(tmp_path / 'log.npz', {'obs': seen, **rest}))
    assert_array_equal(episodes.observations[:3], seen.astype(dtype), strict=True)


def test_each_librarys_way_of_ending_episodes(tmp_path):
  steps = np.arange(5.0)
  flat = dict.fromkeys(['observations', 'actions', 'rewards'], steps)
  d3rlpy = {'terminals': [0, 1, 1, 0, 0], 'episode_terminals': [0, 0, 1, 0, 1]}
  imitation = {'obs': [0.0, 1, 2, 2, 3, 4, 4], 'acts': steps, 'rews': steps}
  for name, arrays, terminated in (
    ('d3rlpy.h5', {**flat, **d3rlpy, 'discrete_action': True}, True),
    ('baselines.npz', {**flat, 'episode_starts': [1, 0, 0, 1, 0]}, False),
    ('imitation.npz', {**imitation, 'indices': [3], 'terminal': [True, False]}, True),
  ):
    episodes = read(write(tmp_path / name, arrays))
    assert_array_equal(episodes.observations.ravel(), imitation['obs'])
    assert_array_equal(episodes.terminated, [terminated, False])


def test_d3rlpy_with_tuples_of_observations(tmp_path):
  arrays = {'columns': [b'observations'], 'num_episodes': 11}
  for i in range(11):
    arrays |= {f'observations_{i}_0': np.full((2, 3), i / 2), f'terminated_{i}': i == 2}
    arrays |= {f'{name}_{i}': np.full((2, 1), i) for name in ('actions', 'rewards')}
    arrays[f'observations_{i}_1'] = np.zeros((2, 2, 2), np.uint8)
  episodes = read(write(tmp_path / 'buffer.h5', arrays))
  assert_array_equal(episodes.observations[0][:, 0], np.repeat(np.arange(11) / 2, 3))
  assert episodes.observations[1].dtype == np.uint8
  assert_array_equal(episodes.actions, np.repeat(np.arange(11), 2))
  assert_array_equal(np.flatnonzero(episodes.terminated), [2])
  assert 'Layout.reward' in refusal(read, tmp_path / 'buffer.h5', reward='0')


@pytest.mark.parametrize(
  ('name', 'task'),
  [
    ('hopper_medium_expert-v2.hdf5', 'hopper'),
    ('walker_mixed.hdf5', 'walker2d'),
    ('ant_random-v2.hdf5', 'ant'),
    ('pen-v0_demos_clipped.hdf5', 'pen'),
    ('Ant_maze_u-maze_noisy_multistart_False_sparse.hdf5', 'antmaze-umaze'),
    ('Ant_maze_big-maze_noisy_multistart_True_sparse.hdf5', 'antmaze-medium'),
    ('Ant_maze_hardest-maze_noisy_multistart_True_sparse.hdf5', 'antmaze-large'),
    ('pendulum.hdf5', None),
    ('door_sensor.h5', None),
  ],
)
def test_d4rl_names(name, task):
  assert environment_names.from_d4rl_name(name) == (task and f'd4rl:{task}')


def test_d4rl_without_timeouts_counts_steps_from_each_terminal(tmp_path):
  arrays = dict.fromkeys(['observations', 'actions', 'rewards'], np.full(2300, 0.5))
  arrays['terminals'] = np.arange(2300) == 99
  episodes = read(write(tmp_path / 'hopper_medium.h5', arrays))
  assert_array_equal(episodes.lengths, [100, 1000, 1000, 200])


@pytest.mark.parametrize('way', ['link', 'soft link', 'storage', 'virtual'])
def test_hdf5_cannot_reach_other_files(tmp_path, way):
  arrays, _ = random_log(0)
  other, shape = str(write(tmp_path / 'other.h5', arrays)), arrays.pop('rewards').shape
  path = write(tmp_path / 'log.h5', arrays)
  with h5py.File(path, 'a') as file:
    if way == 'link':
      file['rewards'] = h5py.ExternalLink(other, 'rewards')
    elif way == 'soft link':
      file['metadata/x'] = h5py.ExternalLink(other, 'rewards')
      file['rewards'] = h5py.SoftLink('/metadata/x')
    elif way == 'storage':
      file.create_dataset('rewards', shape, 'u1', external=[(other, 0, shape[0])])
    else:
      layout = h5py.VirtualLayout(shape, 'f8')
      layout[:] = h5py.VirtualSource(other, 'rewards', shape)
      file.create_virtual_dataset('rewards', layout)
  assert 'may read other files' in refusal(read, path)


def test_small_files_that_unpack_without_bound(tmp_path, monkeypatch):
  monkeypatch.setattr(limits, '_ALWAYS_UNPACKED_BYTES', 2**16)
  zeros = dict.fromkeys(['obs', 'action', 'reward'], np.zeros(300_000, 'f4'))
  text = b'obs,action,reward\n' + b'0,0,0\n' * 300_000
  (tmp_path / 'a.csv.gz').write_bytes(gzip.compress(text))
  with zipfile.ZipFile(tmp_path / 'a.zip', 'w', zipfile.ZIP_DEFLATED) as archive:
    archive.writestr('a.csv', text)
  write(tmp_path / 'a.npz', zeros)
  pq.write_table(pa.table(zeros), tmp_path / 'a.parquet')
  for name, rows in (('a.h5', 10**12), ('chunk.h5', 3)):
    with h5py.File(tmp_path / name, 'w') as file:
      for column in zeros:
        file.create_dataset(column, (rows,), 'f4', chunks=(10**8,), maxshape=(None,))
  for path in tmp_path.iterdir():
    assert 'unpacks to' in refusal(read, path)


@pytest.mark.parametrize('suffix', ['h5', 'npz', 'csv', 'parquet'])
def test_data_that_would_not_fit_in_memory(tmp_path, suffix, monkeypatch):
  assert limits.available_memory() > 10**8
  monkeypatch.setattr(limits, 'available_memory', lambda: 1000)
  path = write(tmp_path / f'log.{suffix}', random_log(0)[0])
  assert 'does not fit in memory' in refusal(read_episodes, path, stream=False)


def test_memory_stays_under_twice_the_data(tmp_path, monkeypatch):
  monkeypatch.setattr(limits, 'BLOCK_BYTES', 2**16)
  seen = np.random.default_rng(0).random((50_001, 17), np.float32)
  arrays = {'obs': seen[:-1], 'next_obs': seen[1:], 'action': seen[1:, :6]}
  arrays |= {'reward': seen[1:, 0], 'done': np.arange(50_000) % 400 == 399}
  path = write(tmp_path / 'log.h5', arrays)
  tracemalloc.start()
  read(path)
  peak = tracemalloc.get_traced_memory()[1]
  tracemalloc.stop()
  assert peak < 1.6 * 50_000 * 24 * 4


def test_description(tmp_path):
  text = (
    'obs,action,reward,cost,terminated\n1,.5,1,0,0\n2,-2,2,1,1\nx,0,0,0,0\n3,1,4,1,0'
  )
  found = describe(read_text(tmp_path, text, drop_bad_rows=True))
  assert json.loads(json.dumps(found, allow_nan=False)) == found
  assert (found['transitions'], found['episodes'], found['reward_sum']) == (3, 2, 7)
  assert found['return']['mean'] == 3.5
  words = describe_in_words(found)
  assert words['episodes'] == '2: 1 terminated, 1 truncated'
  assert words['actions'] == 'continuous, float32[1], from -2 to 1'
  assert words['cost sum'] == '2.000'
  assert words['dropped'] == "1 row: 'obs' is not a finite number"


def test_the_readers_import_nothing_slow():
  code = (
    'import sys, acmelike.datasets.reading, acmelike.datasets.description\n'
    "sys.exit(sorted({'jax', 'h5py', 'pyarrow'} & set(sys.modules)) or 0)"
  )
  subprocess.run([sys.executable, '-c', code], check=True)
