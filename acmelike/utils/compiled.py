"""JAX's cache of compiled programs, kept whole and bounded.

JAX can bound it too, but then one entry that a kill cut short fails every later write,
and so does the lock of a dead process on a file system without `flock`.
"""

import contextlib
import os
import pathlib
import zlib

from acmelike.utils import caches

_MAX_BYTES = 2**30
_ZSTD = b'\x28\xb5\x2f\xfd'  # JAX uses it where it is installed, and otherwise zlib.


def keep_compiled_programs() -> None:
  """Has JAX, if it is not yet imported, keep them for later launches."""
  with contextlib.suppress(OSError, RuntimeError):  # There may be no home to write to.
    if given := os.environ.get('JAX_COMPILATION_CACHE_DIR'):
      mend(pathlib.Path(given))
    elif given is None:
      folder = caches.folder() / 'compiled'
      folder.mkdir(mode=0o700, parents=True, exist_ok=True)
      if os.access(folder, os.W_OK):
        os.environ['JAX_COMPILATION_CACHE_DIR'] = str(folder)
        os.environ.setdefault('JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS', '0.1')
        mend(folder)
        trim(folder, _MAX_BYTES)


def mend(folder: pathlib.Path) -> None:
  """Removes the half-written among the new entries: JAX would never replace them."""
  stamp = folder / '.checked'
  since = stamp.stat().st_mtime_ns if stamp.exists() else 0
  stamp.touch()
  for entry in folder.glob('*-cache'):
    with contextlib.suppress(FileNotFoundError):  # Other launches do the same.
      found = entry.stat()
      if found.st_mtime_ns < since and _mark(entry).exists():
        continue
      if _is_whole(entry.read_bytes()):
        _mark(entry).write_bytes(found.st_mtime_ns.to_bytes(8, 'little'))
      else:
        _remove(entry)


def trim(folder: pathlib.Path, max_bytes: int) -> None:
  """Removes the entries that were used longest ago."""
  entries = [(entry.stat(), entry) for entry in folder.glob('*-cache')]
  for found, entry in sorted(entries, key=lambda x: -x[0].st_atime):
    max_bytes -= found.st_size
    if max_bytes < 0:
      _remove(entry)


def _mark(entry: pathlib.Path) -> pathlib.Path:
  """The time of last use, which JAX needs if the user has it bound the cache."""
  return entry.with_name(entry.name.removesuffix('-cache') + '-atime')


def _remove(entry: pathlib.Path) -> None:
  entry.unlink(missing_ok=True)
  _mark(entry).unlink(missing_ok=True)


def _is_whole(content: bytes) -> bool:
  try:
    if content.startswith(_ZSTD):
      import pyarrow as pa

      pa.CompressedInputStream(pa.BufferReader(content), 'zstd').read()
    else:
      zlib.decompress(content)
  except (zlib.error, OSError):
    return False
  return True
