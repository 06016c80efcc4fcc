"""The folder of one dataset's shards. An entry in it is whole, or it is not there."""

import contextlib
import functools
import gc
import hashlib
import json
import os
import pathlib
import re
import shutil
import sys
import weakref
from collections.abc import Callable, Iterator
from typing import IO, Any

import filelock

from acmelike.datasets import spilling
from acmelike.errors import UsageError
from acmelike.utils import caches, interrupts, locks
from acmelike.utils.progress import say

_MANIFEST = 'manifest'  # With no ending, or in a dataset's folder it would be data.
_PARTIAL = 'partial'
_ENTRY = re.compile(r'(episodes|items)-[0-9a-f]{32}')


class Entry:
  """Files, and notes on them. No process removes it while this object lasts."""

  def __init__(self, path: pathlib.Path):
    self.path = path
    manifest = open(path / _MANIFEST, 'rb')  # noqa: SIM115
    weakref.finalize(self, manifest.close)
    _lock(manifest, shared=True)
    stored = json.load(manifest)
    self.notes: Any = stored['notes']
    if _sizes(path) != stored['sizes']:
      raise ValueError('a file is missing, or cut off')


class ShardStore:
  """Makes each entry once, for all the processes that ask for it.

  Args:
    origin: the dataset's path or id.
    shard_dir: in which it gets its folder. By default, the user's cache.
  """

  def __init__(self, origin: str, shard_dir: str | os.PathLike | None):
    root = os.path.expanduser(shard_dir or caches.folder() / 'datasets')
    place = os.path.abspath(os.path.expanduser(origin))
    name = re.sub(r'[^\w.-]+', '_', os.path.basename(place), flags=re.ASCII)[:60]
    self.folder = pathlib.Path(root, f'{name}-{digest(place)[:12]}').absolute()

  def find(self, kind: str, key: str) -> Entry | None:
    with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
      return Entry(self._path(kind, key))
    return None

  def get(self, kind: str, key: str, fill: Callable[[pathlib.Path], Any]) -> Entry:
    """If it is not there, `fill` writes files into a folder, and returns the notes.

    The dataset's other entries then go, unless they are in use.
    """
    if sys.platform == 'win32':
      raise UsageError('Datasets cannot be streamed on Windows.')
    if entry := self.find(kind, key):
      return entry
    with self._holding():
      if entry := self.find(kind, key):
        return entry
      partial, path = self.folder / _PARTIAL, self._path(kind, key)
      try:
        with spilling.writing_in(self.folder):
          self._remove_unused()
          partial.mkdir()
          notes = fill(partial)
          manifest = {'notes': notes, 'sizes': _sizes(partial)}
          (partial / _MANIFEST).write_text(json.dumps(manifest))
          for file in partial.iterdir():  # Or a power cut could leave holes.
            with open(file, 'rb') as written:
              os.fsync(written)
          shutil.rmtree(path, ignore_errors=True)  # It is damaged, if it is there.
          return Entry(partial.rename(path))
      finally:
        shutil.rmtree(partial, ignore_errors=True)

  def _path(self, kind: str, key: str) -> pathlib.Path:
    return self.folder / f'{kind}-{digest(key, _code())[:32]}'

  @contextlib.contextmanager
  def _holding(self) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
      has_waited = False
      while True:
        with spilling.writing_in(self.folder), contextlib.suppress(filelock.Timeout):
          self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
          stack.enter_context(locks.holding(self.folder))
          break
        if not has_waited:
          say(f'Waiting for another process, which writes shards in {self.folder}.')
        has_waited = True
        interrupts.raise_if_stop_requested()
      yield

  def _remove_unused(self) -> None:
    gc.collect()  # An earlier run in this process may still hold its own.
    for path in self.folder.iterdir():
      if path.name == _PARTIAL or _ENTRY.fullmatch(path.name):
        with open(path / _MANIFEST, 'ab') as manifest:
          if path.name == _PARTIAL or _lock(manifest, shared=False):
            shutil.rmtree(path, ignore_errors=True)


def digest(*parts: Any) -> str:
  return hashlib.sha256(ascii(parts).encode()).hexdigest()


@functools.cache
def _code() -> str:
  """Another release may read the same files in another way."""
  sources = sorted(pathlib.Path(__file__).parent.rglob('*.py'))
  return digest(*(path.read_bytes() for path in sources))


def _sizes(folder: pathlib.Path) -> dict[str, int]:
  return {x.name: x.stat().st_size for x in folder.glob('*.bin')}


def _lock(file: IO[bytes], shared: bool) -> bool:
  """Where the file system has no locks, no entry is known to be unused."""
  import fcntl  # Windows has none.

  with contextlib.suppress(OSError):
    fcntl.flock(file, fcntl.LOCK_SH if shared else fcntl.LOCK_EX | fcntl.LOCK_NB)
    return True
  return False
