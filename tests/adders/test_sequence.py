import jax
import numpy as np
import pytest

from acmelike import core
from acmelike.adders import SequenceAdder
from acmelike.errors import UsageError


def make_steps(times):
  """Step t has reward t. Every third ends an episode, by turns of each kind."""
  t = np.asarray(times, np.float32)
  totals = core.EpisodeTotals(t, t, t % 3 + 1)
  observation = {'x': np.stack([t, -t], axis=-1)}
  return core.Step(
    observation, t, t, t, 1.0 * (t % 6 != 2), t % 3 == 2, observation, totals, ()
  )


@pytest.mark.parametrize('seed', range(12))
def test_items_are_the_windows_of_the_stream_however_it_arrives(seed):
  rng = np.random.default_rng(seed)
  length = int(rng.integers(1, 7))
  adder = SequenceAdder(length, overlap=int(rng.integers(length)))
  assert isinstance(adder, core.Adder)
  add, state, time, got = jax.jit(adder.add), adder.init(make_steps(0)), 0, []
  for periods in rng.integers(1, 3, size=6):
    count = periods * adder.period
    state, items = add(state, make_steps(np.arange(time, time + count)))
    time += count
    assert items.valid.shape == (periods,)
    got.append(
      jax.tree.map(lambda x, valid=items.valid: np.array(x)[valid], items.data)
    )
  ends = [end for end in range(adder.period, time + 1, adder.period) if end >= length]
  expected = make_steps([np.arange(end - length, end) for end in ends])
  joined = jax.tree.map(lambda *x: np.concatenate(x), *got)
  jax.tree.map(np.testing.assert_array_equal, joined, expected)


def test_an_overlap_of_the_whole_sequence_is_refused():
  with pytest.raises(UsageError, match='overlap must be from 0 to 3'):
    SequenceAdder(4, overlap=4)
