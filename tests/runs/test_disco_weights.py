import pickle

import jax
import numpy as np
import pytest

from acmelike.errors import UsageError
from acmelike.experiment import load_disco
from benchmarks.workloads import random_disco

ARRAYS, NAME = random_disco.arrays(), 'lstm/linear_4/w'


def saving(value, name=NAME):
  return lambda path: np.savez(path, **{**ARRAYS, name: value})


def edited(edit):
  def write(path):
    np.savez(path, **ARRAYS)
    path.write_bytes(edit(path.read_bytes()))

  return write


def packed_zeros(path):
  np.savez_compressed(path, **{**ARRAYS, NAME: np.zeros(2**26 + 1, np.uint8)})


MISTAKES = {
  'missing': (lambda _: None, 'no file'),
  'folder': (lambda path: path.mkdir(), 'no file'),
  'web page': (lambda path: path.write_text('<!DOCTYPE html>'), 'no .npz file'),
  'pickle': (lambda path: path.write_bytes(pickle.dumps([1])), 'no .npz file'),
  'cut off': (edited(lambda x: x[: len(x) // 2]), 'cut off'),
  'damaged': (edited(lambda x: x[:9000] + bytes(8) + x[9008:]), 'damaged'),
  'large': (edited(lambda x: bytes(2**24) + x), 'too large'),
  'unpacks': (packed_zeros, 'unpacks to'),
  'objects': (saving(np.array([{}])), 'pickled objects'),
  'shape': (saving(np.zeros((1, 16))), r'float64\[1, 16\], and not float32\[16, 1\]'),
  'integers': (saving(np.zeros((16, 1), np.int8)), 'is int8'),
  'nan': (saving(np.full((16, 1), np.nan)), 'not finite'),
  'overflow': (saving(np.full((16, 1), 1e300)), 'not finite'),
  'more': (saving(np.zeros(1), 'other'), "unknown arrays: 'other'"),
  'a policy': (lambda path: np.savez(path, w=np.zeros(1)), 'lacks the arrays'),
}


@pytest.mark.parametrize('mistake', MISTAKES)
def test_a_wrong_file_is_refused_by_name(tmp_path, mistake):
  write, words = MISTAKES[mistake]
  write(path := tmp_path / 'weights.npz')
  with pytest.raises(UsageError, match=words) as refusal:
    load_disco(path)
  assert 'weights.npz' in str(refusal.value) and 'docs/disco.md' in str(refusal.value)


def test_how_the_arrays_are_stored_does_not_matter(tmp_path):
  np.savez(tmp_path / 'a.npz', **ARRAYS)
  others = {name: x.astype('>f8', order='F') for name, x in reversed(ARRAYS.items())}
  np.savez_compressed(tmp_path / 'b.npz', **others)
  first, second = (load_disco(tmp_path / name) for name in ('a.npz', 'b.npz'))
  jax.tree.map(np.testing.assert_array_equal, first, second)


def test_the_published_file_is_read_whole(real_data):
  weights = load_disco(real_data / 'disco' / 'disco_103.npz')
  assert sum(x.size for x in jax.tree.leaves(weights)) == 754_778
