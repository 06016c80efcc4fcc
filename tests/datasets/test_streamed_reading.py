"""Episodes on disk: the same as in memory, made once, and never half."""

import pathlib
import signal
import subprocess
import sys
import tracemalloc

import numpy as np
import pyarrow.parquet as pq
import pytest

from acmelike.datasets import Layout, description, read_episodes, reading, spilling
from acmelike.utils import limits
from tests.datasets.logs import (
  WRITERS,
  assert_same_episodes,
  random_log,
  refusal,
  write,
)
from tests.datasets.tabular import plant_logs
from tests.datasets.tabular.plant_logs import minutes, steps

resource = pytest.importorskip('resource', reason='Windows cannot stream')


@pytest.fixture(autouse=True)
def shards(tmp_path, monkeypatch):
  monkeypatch.setattr(spilling, 'BLOCK_BYTES', 128)
  monkeypatch.setenv('XDG_CACHE_HOME', str(tmp_path / '.cache'))
  return tmp_path / '.cache/acmelike/datasets'


@pytest.fixture
def log(tmp_path):
  return write(tmp_path / 'log.npz', random_log(0)[0])


def entries(shards):
  return sorted(shards.glob('*/[!.]*'))


def assert_streams_alike(path, **layout):
  held = read_episodes(path, Layout(**layout), stream=False)
  for _ in ('converted', 'found'):
    mapped = read_episodes(path, Layout(**layout), stream=True)
    assert_same_episodes(mapped, held)
    assert description.describe(mapped) == description.describe(held)
    assert isinstance(mapped.observations, spilling.Spilled)


@pytest.mark.parametrize('seed, suffix', list(enumerate(WRITERS)))
def test_a_folder_of_each_format(tmp_path, seed, suffix):
  arrays = random_log(seed, discrete=seed % 2)[0]
  for i, part in enumerate(np.array_split(np.arange(len(arrays['rewards'])), 2)):
    write(tmp_path / f'{i}.{suffix}', {name: x[part] for name, x in arrays.items()})
  assert_streams_alike(tmp_path)


def test_a_plants_log_with_units_gaps_a_bad_row_and_a_total(tmp_path):
  when = {'time': lambda i: minutes(i + 99 * (i > 25))}
  tanks = [steps(40, i, 10 + 20 * i, tank='AB'[i], **when) for i in (0, 1)]
  rows = [row for pair in zip(*tanks, strict=True) for row in pair]
  rows.append(plant_logs.summary(rows, tank='Total'))
  rows[9]['action'] = 'fault'
  path = plant_logs.write(tmp_path, rows)
  assert_streams_alike(path, drop_bad_rows=True)
  lengths = read_episodes(path, Layout(drop_bad_rows=True)).lengths
  assert lengths.tolist() == [26, 14, 4, 21, 14]


def test_whole_numbers_that_a_later_file_widens(tmp_path):
  for i, dtype in enumerate(['u1', 'i8', 'f8']):
    seen = (np.arange(80).reshape(40, 2) * (1 + 0.3 * i) ** 5).astype(dtype)
    np.savez(tmp_path / f'{i}.npz', obs=seen, action=np.ones(40), reward=np.ones(40))
  assert_streams_alike(tmp_path)


@pytest.mark.parametrize(
  'suffix', ['h5', pytest.param('parquet', marks=pytest.mark.slow)]
)
def test_memory_does_not_grow_with_the_rows(tmp_path, monkeypatch, suffix):
  monkeypatch.setattr(spilling, 'BLOCK_BYTES', 2**16)
  monkeypatch.setattr(limits, 'BLOCK_BYTES', 2**16)

  def peak(rows):
    count, values = np.arange(rows), np.random.default_rng(0).normal(size=(3, rows))
    arrays = dict(zip(['obs', 'action', 'reward'], values, strict=True))
    arrays |= {'time': 10 * count, 'terminal': count % 1000 == 999}
    path = write(tmp_path / f'{rows}.{suffix}', arrays)
    if suffix == 'parquet':  # In pages that both files fill.
      pq.write_table(pq.read_table(path), path, row_group_size=10_000)
    tracemalloc.start()
    try:
      assert len(read_episodes(path, stream=True).rewards) == rows
      return tracemalloc.get_traced_memory()[1]
    finally:
      tracemalloc.stop()

  peak(1000)  # Imports.
  # Even one mask in memory would take a byte for each added row.
  assert peak(400_000) - peak(100_000) < 300_000


def test_only_what_does_not_fit_is_streamed_by_default(log, shards, monkeypatch, cli):
  held = read_episodes(log)
  assert not shards.exists()
  monkeypatch.setattr(limits, 'available_memory', lambda: 1000)
  status, out, said = cli('inspect', log)
  assert status == 0 and f'{held.rewards.sum():.3f}' in out
  assert 'does not fit in memory, so it is streamed' in said and str(shards) in said
  monkeypatch.setattr(reading, '_read', None)  # Training finds what `inspect` wrote.
  assert_same_episodes(read_episodes(log), held)


def test_what_may_read_otherwise_is_read_again(log, shards):
  first = read_episodes(log, stream=True).rewards.sum()
  arrays = random_log(0)[0]
  write(log, arrays | {'rewards': -arrays['rewards']})
  assert read_episodes(log, stream=True).rewards.sum() == -first
  assert read_episodes(log, Layout(reward='0'), stream=True).rewards.sum() == 0
  factors = []
  layout = Layout(reward=lambda columns: factors[-1] * columns['rewards'])
  for factor in (2, 4):
    factors.append(factor)
    assert read_episodes(log, layout, stream=True).rewards.sum() == -factor * first
  assert len(entries(shards)) == 1


def test_shards_may_be_kept_in_the_datasets_folder(log):
  first = read_episodes(log.parent, stream=True, shard_dir=log.parent / 'shards')
  assert_same_episodes(read_episodes(log.parent, stream=False), first)


def test_shards_in_use_stay(log, shards):
  in_use = read_episodes(log, stream=True).observations
  (first,) = entries(shards)
  read_episodes(log, Layout(reward='0'), stream=True)
  assert first in entries(shards) and len(entries(shards)) == 2
  del in_use
  read_episodes(log, Layout(reward='1'), stream=True)
  assert first not in entries(shards)


@pytest.mark.parametrize('name', ['0.bin', 'manifest'])
@pytest.mark.parametrize('harm', [pathlib.Path.unlink, lambda x: x.write_bytes(b'{')])
def test_damaged_shards_are_made_again(log, shards, name, harm):
  read_episodes(log, stream=True)
  harm(entries(shards)[0] / name)
  assert_streams_alike(log)


def test_a_kill_leaves_nothing_that_is_trusted(log, shards):
  code = (
    'import os, sys\n'
    'from acmelike.datasets import read_episodes\n'
    'os.fsync = lambda _: os.kill(os.getpid(), 9)\n'
    'read_episodes(sys.argv[1], stream=True)'
  )
  assert subprocess.run([sys.executable, '-c', code, log]).returncode == -signal.SIGKILL
  (partial,) = entries(shards)
  (first := partial / '0.bin').write_bytes(bytes(first.stat().st_size))
  assert_streams_alike(log)
  assert not partial.exists()


def test_a_disk_that_takes_no_more(log, shards, tmp_path):
  before = resource.getrlimit(resource.RLIMIT_FSIZE)
  read_episodes(log, stream=False)  # Its imports may write files.
  with pytest.MonkeyPatch.context() as patch:
    patch.setattr(reading, 'say', lambda _: None)  # So does pytest's stderr.
    resource.setrlimit(resource.RLIMIT_FSIZE, (200, before[1]))
    try:
      message = refusal(read_episodes, log, stream=True)
    finally:
      resource.setrlimit(resource.RLIMIT_FSIZE, before)
  assert f'Shards cannot be written in {shards}' in message
  assert 'Dataset.shard_dir' in message and not entries(shards)
  assert 'Not a directory' in refusal(read_episodes, log, stream=True, shard_dir=log)
  read_episodes(log, stream=True, shard_dir=tmp_path / 'big disk')
  assert len(entries(tmp_path / 'big disk')) == 1


def test_an_array_that_is_read_whole_is_named(tmp_path, monkeypatch):
  arrays = random_log(0)[0]
  arrays['observations'] = np.asfortranarray(arrays['observations'])
  path = write(tmp_path / 'log.npz', arrays)
  monkeypatch.setattr(limits, 'available_memory', lambda: 100)
  assert "'observations', in Fortran order" in refusal(read_episodes, path)
