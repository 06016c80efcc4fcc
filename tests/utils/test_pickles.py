import base64
import json
import os
import pickle

import numpy as np
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from acmelike.utils import limits
from acmelike.utils.pickles import load_plain
from tests.datasets.logs import read, read_text, refusal, write


class MakesFolder:
  def __init__(self, path):
    self.path = str(path)

  def __reduce__(self):
    return os.mkdir, (self.path,)


def pack(value):
  return base64.b64encode(pa.compress(pickle.dumps(value), 'lz4')).decode()


@pytest.mark.parametrize('protocol', [2, 3, 4, 5])
def test_plain_data_comes_back(protocol):
  rng = np.random.default_rng(protocol)
  for dtype in ('f4', '>f8', 'i8', 'u1', '?'):
    array = rng.integers(0, 9, rng.integers(1, 4, 3)).astype(dtype)
    for value in (array, array.T, array[:, ::2], array.transpose(1, 0, 2)):
      data = pickle.dumps({'a': [value, (np.float32(2), 'b', None)]}, protocol)
      loaded, rest = load_plain(data, 'x')['a']
      assert_array_equal(loaded, value, strict=True)
      assert rest == (2, 'b', None)


def test_anything_else_is_refused():
  doubled, deep = [0], [0]
  for _ in range(40):
    doubled, deep = [doubled, doubled], [deep]
  for value in (np.array([{}]), np.zeros(1, 'f4,f4'), np.load, {1}, doubled, deep):
    assert 'Only plain arrays' in refusal(load_plain, pickle.dumps(value), 'x')
  assert 'cut off' in refusal(load_plain, pickle.dumps(np.ones(9))[:-20], 'x')


def test_no_code_in_a_file_runs(tmp_path):
  trap = MakesFolder(tmp_path / 'ran')
  batch = {'type': 'SampleBatch', 'obs': pack(trap), 'actions': [0], 'rewards': [0]}
  message = refusal(read_text, tmp_path, json.dumps(batch), 'a.json')
  assert "a.json, line 1, column 'obs' is a pickle that holds" in message
  arrays = {'obs': np.array([trap]), 'actions': [0], 'rewards': [0]}
  assert 'pickled objects' in refusal(read, write(tmp_path / 'a.npz', arrays))
  assert not (tmp_path / 'ran').exists()


def test_rllibs_packed_columns_and_cells(tmp_path, monkeypatch):
  seen = np.float32([[1, 2], [3, 4]])
  batch = {'obs': pack(seen), 'actions': [0, 1], 'rewards': [0, 0]}
  wrapped = {'type': 'MultiAgentBatch', 'policy_batches': {'default_policy': batch}}
  steps = [{'obs': pack(row), 'actions': 0, 'rewards': 0} for row in seen]
  for records in ([wrapped], steps):
    text = '\n'.join(map(json.dumps, records))
    assert_array_equal(read_text(tmp_path, text, 'a.json').observations[:2], seen)
  monkeypatch.setattr(limits, '_ALWAYS_UNPACKED_BYTES', 0)
  monkeypatch.setattr(limits, '_MAX_UNPACKING_RATIO', 50)
  text = json.dumps({**batch, 'obs': pack(np.zeros((2, 10**5)))})
  assert 'unpacks to' in refusal(read_text, tmp_path, text, 'a.json')
