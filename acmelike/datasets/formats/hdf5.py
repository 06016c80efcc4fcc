"""Opens HDF5 files so that they can reach no other file, plug-in or endless data."""

import math
from typing import IO, Any

from acmelike.datasets.lazy_imports import h5py
from acmelike.errors import UsageError
from acmelike.utils import limits

_COMPRESSORS = {1, 4, 32000}  # gzip, szip and LZF, which h5py has built in.
_OTHER_FILTERS = {2, 3, 5, 6}  # Shuffle, checksum, n-bit and scale-offset.


class Hdf5:
  """A file's arrays, by their paths."""

  def __init__(self, source: str | IO[bytes], name: str, allowance: limits.Allowance):
    self._file = h5py.File(source, 'r', locking=False)
    self._root = h5py.h5g.open(self._file.id, b'/')
    self._last_group = '', self._root
    self._allowance = allowance
    self.name = name

  def close(self) -> None:
    self._file.close()

  def children(self, path: str = '') -> list[str]:
    return list(h5py.Group(self._open(path)))

  def is_group(self, path: str) -> bool:
    return isinstance(self._open(path), h5py.h5g.GroupID)

  def arrays(self, path: str = '', depth: int = 3) -> list[str]:
    """The paths of the arrays up to `depth` groups down."""
    found = []
    for child in self.children(path):
      member = f'{path}/{child}'.lstrip('/')
      opened = self._open(member)
      if isinstance(opened, h5py.h5d.DatasetID):
        found.append(member)
      # D4RL's metadata is not about steps.
      elif isinstance(opened, h5py.h5g.GroupID) and depth and member != 'metadata':
        self._allowance.spend(4096)  # Groups can hold each other without end.
        found += self.arrays(member, depth - 1)
    return found

  def get(self, path: str) -> Any:
    """The array at `path`, unread, or None if there is none."""
    member = self._open(path)
    if not isinstance(member, h5py.h5d.DatasetID):
      return None
    properties = member.get_create_plist()
    layout = properties.get_layout()
    if properties.get_external_count() or layout == h5py.h5d.VIRTUAL:
      raise self._outside(path)
    filters = [properties.get_filter(i)[0] for i in range(properties.get_nfilters())]
    packing = [code for code in filters if code not in _OTHER_FILTERS]
    if len(packing) > 1 or not _COMPRESSORS.issuperset(packing):
      raise UsageError(
        f'{self.name}: {path!r} is packed with HDF5 filters {packing}. Store it '
        'with one of gzip, LZF and szip, or uncompressed.'
      )
    array = h5py.Dataset(member, readonly=True)
    elements = math.prod(array.shape or ())
    if layout == h5py.h5d.CHUNKED:
      elements = max(elements, math.prod(properties.get_chunk()))
    self._allowance.spend(elements * array.dtype.itemsize)
    return array

  def _open(self, path: str) -> Any:
    """Follows ordinary links only: a soft one may lead to an external one."""
    if not path:
      return self._root
    parent, _, name = path.rpartition('/')
    if parent != self._last_group[0]:  # Episodes are many, and opening is slow.
      self._last_group = parent, self._open(parent)
    group, link = self._last_group[1], name.encode()
    if not isinstance(group, h5py.h5g.GroupID) or not group.links.exists(link):
      return None
    if group.links.get_info(link).type != h5py.h5l.TYPE_HARD:
      raise self._outside(path)
    return h5py.h5o.open(group, link)

  def _outside(self, path: str) -> UsageError:
    return UsageError(
      f'{self.name}: {path!r} is a link, a virtual dataset or stored externally, and '
      'so may read other files. Copy the data itself into the file.'
    )
