"""The cache of compiled programs, after a kill."""

import os
import zlib

import pyarrow as pa
import pytest
from jax._src.lru_cache import LRUCache

from acmelike.utils import compiled

CODECS = [zlib.compress, lambda x: pa.compress(x, 'zstd', asbytes=True)]


@pytest.mark.parametrize('compress', CODECS, ids=['zlib', 'zstd'])
@pytest.mark.parametrize('moved', [False, True])
def test_half_written_entries_go_and_writes_succeed(
  tmp_path, monkeypatch, compress, moved
):
  folder = tmp_path / 'acmelike/compiled'
  folder.mkdir(parents=True)
  place = {'JAX_COMPILATION_CACHE_DIR': str(folder)} if moved else {}
  monkeypatch.setattr(os, 'environ', {'XDG_CACHE_HOME': str(tmp_path), **place})
  whole = compress(bytes(range(256)) * 50)
  for name, content in {'cut': whole[:-9], 'read': whole[:50], 'empty': b''}.items():
    (folder / f'{name}-cache').write_bytes(content)
  (folder / 'read-atime').write_bytes(bytes(8))
  (folder / 'unmarked-cache').write_bytes(whole)
  compiled.keep_compiled_programs()
  assert [path.name for path in folder.glob('*-cache')] == ['unmarked-cache']
  cache = LRUCache(os.environ['JAX_COMPILATION_CACHE_DIR'], max_size=2**20)
  cache.put('cut', whole)
  assert cache.get('cut') == whole


def test_the_entries_used_longest_ago_go_first(tmp_path):
  for used, name in enumerate('bca'):
    (tmp_path / f'{name}-cache').write_bytes(bytes(10))
    os.utime(tmp_path / f'{name}-cache', (used, 0))
  compiled.trim(tmp_path, 25)
  assert sorted(path.name for path in tmp_path.iterdir()) == ['a-cache', 'c-cache']
