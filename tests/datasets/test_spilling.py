"""NumPy gives the same on arrays on disk, and its large results are there too."""

import numpy as np
import pytest

from acmelike.datasets import spilling

OPERATIONS = {
  'arithmetic': lambda x, codes: (2 * x - 0.1) ** 2 / np.arange(1, 4),
  'within rows': lambda x, codes: (x > 0).any(axis=1),
  'mask': lambda x, codes: x[codes > 0],
  'index': lambda x, codes: x[np.flatnonzero(codes)[::-1]],
  'append': lambda x, codes: np.append(np.diff(codes), 0.5),
  'stack': lambda x, codes: np.stack([x[:, 0], codes], axis=1),
  'cumsum': lambda x, codes: np.cumsum(x, axis=0),
  'nancumsum': lambda x, codes: np.nancumsum(x[:, 1], dtype=np.float64),
  'where': lambda x, codes: np.where(codes > 2, x[:, 0], np.nan),
  'sort': lambda x, codes: np.sort(x[:, 2]),
  'argsort': lambda x, codes: np.argsort(codes, kind='stable'),
  'unique': lambda x, codes: np.unique(codes * 3, return_inverse=True)[1],
  'astype': lambda x, codes: codes.astype(np.float32),
  'like': lambda x, codes: np.arange(5, 400, like=x) + np.zeros(395, bool, like=x),
}


@pytest.mark.parametrize('name', OPERATIONS)
def test_an_operation(tmp_path, monkeypatch, name):
  for seed in range(5):
    rng = np.random.default_rng(seed)
    monkeypatch.setattr(spilling, 'BLOCK_BYTES', int(rng.integers(30, 200)))
    size = rng.integers(300, 400)
    plain = rng.normal(size=(size, 3)).astype('f4'), rng.integers(-1, 6, size, 'i2')
    plain[0][rng.integers(size), 1] = np.nan
    mapped = [spilling.gather(tmp_path, np.array_split(x, 7)) for x in plain]
    result = OPERATIONS[name](*mapped)
    assert result.folder == tmp_path and not result.flags.owndata
    expected = OPERATIONS[name](*plain)
    np.testing.assert_array_equal(np.asarray(result), expected, strict=True)
  assert not list(tmp_path.iterdir())
