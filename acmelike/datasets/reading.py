"""`read_episodes`: from a path or a Minari id to `Episodes`."""

import contextlib
import dataclasses
import itertools
import os
import pathlib
import re
import uuid
from collections.abc import Generator, Iterator, Mapping
from typing import Any

from acmelike.datasets import buffers, mapped_episodes
from acmelike.datasets.actions import infer_action_type
from acmelike.datasets.episodes import Episodes
from acmelike.datasets.formats import files, stored_episodes
from acmelike.datasets.formats.csv_reader import read_csv
from acmelike.datasets.formats.flat_arrays import read_flat
from acmelike.datasets.formats.hdf5 import Hdf5
from acmelike.datasets.formats.json_reader import read_json
from acmelike.datasets.formats.npz import Npz
from acmelike.datasets.formats.parquet_reader import read_parquet
from acmelike.datasets.formats.xlsx_reader import read_xlsx
from acmelike.datasets.joining import StoredEpisode, join
from acmelike.datasets.layout import Layout
from acmelike.datasets.minari import minari_storage
from acmelike.datasets.minari.minari_reader import read_minari
from acmelike.datasets.shard_store import ShardStore, digest
from acmelike.datasets.tabular import boundaries
from acmelike.datasets.tabular.assembly import assemble
from acmelike.datasets.tabular.rows import Rows
from acmelike.datasets.tabular.tables import Table
from acmelike.errors import UsageError, suggest
from acmelike.utils import limits
from acmelike.utils.progress import say

_MINARI_ID = re.compile(r'([\w-]+/)*[\w-]+-v\d+')


@dataclasses.dataclass(frozen=True)
class _Stored:
  """A file of whole episodes."""

  name: str
  format: str
  episodes: Iterator[StoredEpisode]


Shard = Table | _Stored


def read_episodes(
  path: str | os.PathLike,
  layout: Layout | None = None,
  stream: bool | None = None,
  shard_dir: str | os.PathLike | None = None,
) -> Episodes:
  """Reads a dataset. Whatever is wrong with it raises a UsageError.

  Args:
    path: a file, a folder, a glob, or the id of a Minari dataset on this machine.
    layout: what recognition cannot tell. By default, `Layout` as gin has bound it.
    stream: whether the arrays are mapped from disk. By default, if they do not fit in
      memory, or are there already.
    shard_dir: where they are then kept. By default, in the user's cache folder.
  """
  origin, layout = os.fspath(path), layout or Layout()
  if not origin:
    raise UsageError("The dataset's path is empty.")
  if stream is False:
    return _read(origin, layout)
  store, key = ShardStore(origin, shard_dir), _identity(origin, layout)
  if entry := store.find('episodes', key):
    say(f'Using the episodes in {entry.path}.')
    return dataclasses.replace(mapped_episodes.load(entry), origin=origin)
  if not stream:
    with contextlib.suppress(limits.TooLarge):
      return _read(origin, layout)
    say(f'{origin} does not fit in memory, so it is streamed.')
    limits.release_memory()
  known: dict[str, Any] = {'origin': origin}

  def convert(folder: pathlib.Path) -> Any:
    say(f'Writing its episodes to {store.folder}.')
    with buffers.spilling_to(store.folder):
      episodes = _read(origin, layout)
    known['locate'] = episodes.locate
    return mapped_episodes.save(episodes, folder)

  episodes = mapped_episodes.load(store.get('episodes', key, convert))
  return dataclasses.replace(episodes, **known)


def _identity(origin: str, layout: Layout) -> str:
  """Differs whenever reading again might give something else."""
  costs = layout.cost.values() if isinstance(layout.cost, Mapping) else [layout.cost]
  if any(map(callable, [layout.reward, *costs])):  # Its code may have changed.
    return uuid.uuid4().hex
  with limits.blaming(origin):
    path = os.path.expanduser(origin)
    data = _minari_folder(pathlib.Path(path))
    paths = sorted(data.rglob('*')) if data else files.find_files(path, [])
    if not paths:
      raise _not_found(origin, pathlib.Path(path))
    found = (os.stat(x) for x in paths if os.path.exists(x))
    stamps = [(x.st_ino, x.st_size, x.st_mtime_ns, x.st_ctime_ns) for x in found]
  return digest(layout, [os.path.abspath(x) for x in paths], stamps)


def _read(origin: str, layout: Layout) -> Episodes:
  try:
    with limits.blaming(origin):
      return _read_any(origin, layout)
  finally:
    limits.release_memory()


def _read_any(origin: str, layout: Layout) -> Episodes:
  path = os.path.expanduser(origin)
  if data := _minari_folder(pathlib.Path(path)):
    _refuse_mapping(layout, origin, 'Minari')
    return read_minari(data, origin, layout.discrete_actions)
  notes: list[str] = []
  paths = files.find_files(path, notes)
  if not paths:
    raise _not_found(origin, pathlib.Path(path))
  if inside := [p for p in paths if p.endswith(os.path.join('data', 'metadata.json'))]:
    folders = limits.some([str(pathlib.Path(p).parents[1]) for p in inside])
    raise UsageError(f'{origin} holds Minari datasets. Name one: {folders}.')
  with contextlib.closing(_shards(paths, layout, notes)) as shards:
    first = next(shards)
    alike = _alike(first, shards)
    if isinstance(first, Table):
      episodes = _from_tables(alike, origin, layout)
    else:
      _refuse_mapping(layout, origin, first.format)
      episodes = _from_stored(alike, origin, layout, first.format)
  guesses = tuple(dict.fromkeys([*notes, *episodes.guesses]))
  return dataclasses.replace(episodes, format=first.format, guesses=guesses)


def _minari_folder(path: pathlib.Path) -> pathlib.Path | None:
  if not path.exists() and _MINARI_ID.fullmatch(path.as_posix()):
    path = minari_storage.root() / path
  if path.name in ('main_data.hdf5', 'metadata.json'):
    path = path.parent
  for data in (path / 'data', path):
    metadata = data / 'metadata.json'
    if metadata.is_file():
      has_data = (data / 'main_data.hdf5').exists() or (data / '0').is_dir()
      if has_data or len(os.listdir(data)) == 1:
        return data
  return None


def _not_found(origin: str, path: pathlib.Path) -> UsageError:
  if path.is_dir():
    return UsageError(
      f'{origin} holds no .csv, .tsv, .json, .jsonl, .parquet, .npz, .h5, .hdf5, '
      '.xlsx or .zip files. For other endings, give a glob.'
    )
  if re.search(r'[*?]', origin):
    return UsageError(f'No file matches {origin}.')
  beside = os.listdir(path.parent) if path.parent.is_dir() else []
  message = f'{origin} does not exist.{suggest(path.name, beside)}'
  if _MINARI_ID.fullmatch(origin):
    message += (
      f' Nor is it among the Minari datasets in {minari_storage.root()}. To get it, '
      f'run: minari download {origin}'
    )
  return UsageError(message)


def _refuse_mapping(layout: Layout, origin: str, kind: str) -> None:
  for field in dataclasses.fields(Layout):
    is_set = vars(layout)[field.name] != field.default
    if is_set and field.name != 'discrete_actions':
      raise UsageError(
        f'Layout.{field.name} is for tables and flat arrays, but {origin} holds whole '
        f'episodes ({kind}). Remove that binding.'
      )


def _shards(
  paths: list[str], layout: Layout, notes: list[str]
) -> Generator[Shard, None, None]:
  with contextlib.closing(files.open_files(paths, notes)) as opened:
    for file in opened:
      with limits.blaming(file.name):
        if file.kind == 'xlsx':
          yield from read_xlsx(file, layout, notes)
        elif layout.sheet is not None:
          raise UsageError(f'Layout.sheet is bound, but {file.name} is no workbook.')
        elif file.kind == 'parquet':
          yield read_parquet(file)
        elif file.kind in ('csv', 'json'):
          yield (read_csv if file.kind == 'csv' else read_json)(file, layout)
        elif file.kind == 'npz':
          with contextlib.closing(Npz(file)) as npz:
            yield _read_npz(file, npz)
        else:
          with contextlib.closing(Hdf5(file.stream, file.name, file.allowance)) as hdf5:
            yield _read_hdf5(file, hdf5)


def _read_npz(file: files.File, npz: Npz) -> Shard:
  if set(npz.arrays()) >= stored_episodes.IMITATION:
    return _Stored(file.name, 'imitation npz', stored_episodes.imitation_episodes(npz))
  return read_flat(file, npz)


def _read_hdf5(file: files.File, hdf5: Hdf5) -> Shard:
  children = set(hdf5.children())
  if children >= stored_episodes.D3RLPY:
    return _Stored(file.name, 'd3rlpy 2', stored_episodes.d3rlpy_episodes(hdf5))
  if 'episode_0' in children:
    raise UsageError(
      f"{file.name} is Minari's, but its metadata.json is not beside it."
    )
  return read_flat(file, hdf5)


def _alike(first: Shard, others: Iterator[Shard]) -> Iterator[Any]:
  for shard in itertools.chain([first], others):
    if shard.format != first.format:
      raise UsageError(
        f'{first.name} is {first.format}, but {shard.name} is {shard.format}. Choose '
        'files of one format with a glob.'
      )
    yield shard


def _from_tables(tables: Iterator[Table], origin: str, layout: Layout) -> Episodes:
  rows, stated = Rows(layout, origin), {}
  for table in tables:
    stated[table.environment, table.discrete, table.time_limit] = table.name
    if len(stated) > 1:
      raise UsageError(f'{" and ".join(stated.values())} are not of the same task.')
    with limits.blaming(table.name):
      rows.add(table)
  ((environment, discrete, time_limit),) = stated
  episodes = dataclasses.replace(assemble(rows, time_limit), environment=environment)
  wanted = layout.discrete_actions
  return infer_action_type(episodes, discrete if wanted is None else wanted)


def _from_stored(
  shards: Iterator[_Stored], origin: str, layout: Layout, kind: str
) -> Episodes:
  def stored() -> Iterator[StoredEpisode]:
    for shard in shards:
      with limits.blaming(shard.name):
        yield from shard.episodes

  episodes = join(stored(), origin, stored_episodes.nest)
  if kind == 'imitation npz':  # It sets `terminal` at time limits too.
    terminated, note = boundaries.without_time_limits(
      episodes.terminated, episodes.lengths, 'terminal'
    )
    episodes = dataclasses.replace(
      episodes,
      terminated=terminated,
      guesses=(*episodes.guesses, note),
      action_columns=('acts',),
    )
  return infer_action_type(episodes, layout.discrete_actions)
