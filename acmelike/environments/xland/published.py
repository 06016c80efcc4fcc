"""XLand-MiniGrid's own benchmark files, read without running their pickles."""

import bz2
import http.client
import os
import pathlib
import shutil
import sys
import urllib.request
import uuid

import numpy as np

from acmelike.errors import UsageError
from acmelike.utils import limits, pickles
from acmelike.utils.caches import Arrays

FILE_NAMES = {
  'trivial-21k': 'trivial_21k',
  **{
    name: f'{name.replace("-", "_")}_v3'
    for name in ('small-1m', 'medium-1m', 'medium-3m', 'high-1m', 'high-3m')
  },
}
_SECONDS_TO_ANSWER = 30
_TILE, _COLOUR = 12, 11  # The highest of each.
# For each array: its axes, and the highest value at each place of the last.
_ARRAYS = {
  'goals': (2, (14, *(_TILE, _COLOUR) * 2)),
  'rules': (3, (11, *(_TILE, _COLOUR) * 3)),
  'init_tiles': (3, (_TILE, _COLOUR)),
}


def find(name: str) -> pathlib.Path:
  """Where xminigrid keeps that benchmark. It is downloaded if it is not there."""
  folder = os.environ.get('XLAND_MINIGRID_DATA', '~/.xland_minigrid')
  path = pathlib.Path(folder, FILE_NAMES[name]).expanduser()
  if not path.exists():
    _download(path)
  return path


def read(path: pathlib.Path) -> Arrays:
  """A pickle of a dictionary of arrays, compressed by bzip2 or not."""
  name = str(path)
  with limits.blaming(name), open(path, 'rb') as stored:
    allowance, blocks = limits.Allowance(name, path.stat().st_size), []
    file = bz2.open(stored) if stored.peek(3).startswith(b'BZh') else stored  # noqa: SIM115
    while block := file.read(limits.BLOCK_BYTES):
      allowance.spend(len(block))
      blocks.append(block)
      if len(blocks) % 64 == 0:
        limits.require_memory(len(blocks) * limits.BLOCK_BYTES, name)
    data = b''.join(blocks)
    del blocks
  if not data.startswith(b'\x80'):
    raise UsageError(f'{name} is damaged, or not an XLand benchmark: a bzip2 pickle.')
  content = pickles.load_plain(data, name)
  arrays = {key: _checked(content, key, name) for key in _ARRAYS}
  if len({len(array) for array in arrays.values()}) > 1:
    raise UsageError(f'{name} is damaged: its arrays differ in length.')
  return arrays


def _checked(content: object, key: str, name: str) -> np.ndarray:
  axes, highest = _ARRAYS[key]
  array = content.get(key) if isinstance(content, dict) else None
  if not isinstance(array, np.ndarray):
    raise UsageError(f'{name} is not an XLand benchmark: it has no array {key!r}.')
  if (array.ndim, array.shape[-1:]) != (axes, (len(highest),)) or not array.size:
    raise UsageError(f'{name} is damaged: its {key} have the shape {array.shape}.')
  if array.dtype.kind not in 'iu' or (array < 0).any() or (array > highest).any():
    raise UsageError(f'{name} is damaged: its {key} hold codes that XLand lacks.')
  return array.astype(np.uint8)


def _download(path: pathlib.Path) -> None:
  hub = os.environ.get('HF_ENDPOINT', 'https://huggingface.co').rstrip('/')
  repository = os.environ.get('XLAND_MINIGRID_HF_REPO_ID', 'Howuhh/xland_minigrid')
  url = f'{hub}/datasets/{repository}/resolve/main/{path.name}'
  print(f'Downloading {url} to {path.parent}.', file=sys.stderr)
  partial = path.with_name(f'.{uuid.uuid4().hex}.partial')
  try:
    path.parent.mkdir(parents=True, exist_ok=True)
    with (
      urllib.request.urlopen(url, timeout=_SECONDS_TO_ANSWER) as response,
      open(partial, 'wb') as file,
    ):
      shutil.copyfileobj(response, file)
    read(partial)  # So that neither half a file nor an error page takes its place.
    partial.replace(path)
  except (OSError, ValueError, http.client.HTTPException) as error:
    reason = 'what came is not a benchmark' if isinstance(error, UsageError) else error
    raise UsageError(
      f'{url} cannot be had: {reason}. Put that file in {path.parent}, or generate '
      f'rulesets like it with Rulesets.benchmark = {path.name.partition("_")[0]!r}.'
    ) from None
  finally:
    if partial.exists():
      partial.unlink()
