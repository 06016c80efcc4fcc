"""Checkpoints under any path, and on a machine in trouble."""

import builtins
import errno
import io
import os
import pathlib
import shutil
import zipfile

import jax.numpy as jnp
import numpy as np
import pytest

from acmelike.errors import UsageError
from acmelike.runs.checkpoints import Checkpoint, Checkpoints
from tests import commands

PATHS = ['a[1]', 'b\\c', 'link/../x', '*?', '{a}%41#', 'gs:/c:d', 'é 雪']


@pytest.fixture
def format_1(tmp_path):
  """A folder with one checkpoint, and its arrays."""
  with zipfile.ZipFile(commands.ROOT / 'tests/stored/format-1.zip') as archive:
    names = [x for x in archive.namelist() if x.startswith('dqn/checkpoints/')]
    archive.extractall(tmp_path, names)
  folder = tmp_path / 'dqn/checkpoints'
  return folder, Checkpoints(folder, 2).restore().arrays


@pytest.fixture(params=PATHS)
def odd(request, tmp_path):
  (tmp_path / 'real/deep').mkdir(parents=True)
  (tmp_path / 'link').symlink_to(tmp_path / 'real/deep')
  (tmp_path / request.param).mkdir(parents=True)
  return tmp_path / request.param / 'checkpoints'


def test_any_path_and_any_array_will_do(odd):
  arrays = {
    'scalar': np.array(2, np.float32),
    'a/b': np.arange(6, dtype=jnp.bfloat16).reshape(2, 3).T,
    'flags': np.array([True, False]),
  }
  Checkpoints(odd, 2).save(Checkpoint(arrays, {}))
  restored = Checkpoints(odd, 2).restore().arrays
  for name, array in arrays.items():
    np.testing.assert_array_equal(restored[name], array, strict=True)


def test_what_format_1_left_under_such_a_path_restores(odd, format_1):
  (arrays,) = pathlib.Path(shutil.move(format_1[0], odd)).glob('*/arrays')
  (arrays / 'manifest.ocdbt').unlink()  # Orbax found nothing to merge.
  meant = odd / '.partial/arrays.orbax-checkpoint-tmp'
  if (strayed := os.path.normpath(meant).replace('\\', '/')) != str(meant):
    os.renames(arrays / 'ocdbt.process_0', f'{strayed}/ocdbt.process_0')
  np.testing.assert_equal(Checkpoints(odd, 2).restore().arrays, format_1[1])


@pytest.mark.parametrize('number', [errno.EACCES, errno.EIO, errno.EMFILE])
@pytest.mark.parametrize('version', [1, 2])
def test_the_machines_trouble_is_never_damage(format_1, monkeypatch, number, version):
  folder, _ = format_1
  (newest,) = folder.iterdir()
  shutil.copytree(newest, folder / '000000')
  checkpoints = Checkpoints(folder, 2)
  if version == 2:
    (table := checkpoints.new_table_folder()).joinpath('items').write_text('1')
    checkpoints.save(Checkpoint({'x': np.ones(3)}, {}, table))
    newest = max(folder.iterdir())
  before = sorted(folder.iterdir())
  read = newest.rglob('*') if version == 2 else newest.glob('arrays/ocdbt.*/**/*')

  def failing(function, victim):
    def call(path, *args, **kwargs):
      if str(path) == str(victim):
        raise OSError(number, os.strerror(number), str(path))
      return function(path, *args, **kwargs)

    return call

  victims = [x for x in read if x != newest / 'arrays']
  for victim in [folder, newest / 'manifest.json', *victims]:
    with monkeypatch.context() as patch:
      for owner, name in (
        (io, 'open'),
        (builtins, 'open'),
        (os, 'listdir'),
        (os, 'scandir'),
      ):
        patch.setattr(owner, name, failing(getattr(owner, name), victim))
      with pytest.raises(UsageError, match=os.strerror(number)):
        checkpoints.restore()
    assert sorted(folder.iterdir()) == before
