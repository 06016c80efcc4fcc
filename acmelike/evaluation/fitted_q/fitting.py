"""Fits an ensemble of Q-networks to backups whose signals have any units."""

import contextlib
import functools
from collections.abc import Callable, Sequence

import jax
import numpy as np

from acmelike.core import Key
from acmelike.core.compiling import compiler_options
from acmelike.learners.offline.fitted_q import Backup, FittedQLearner
from acmelike.loop import Loop
from acmelike.replay import DatasetTable
from acmelike.utils import interrupts
from acmelike.utils.progress import Progress

_BATCH_SIZE = 256
_CHUNK_UPDATES = 250
_CHUNK_STATES = 2048
_VALUE_SCALE = 0.2  # Of the horizon times the spread of one step's signal.

# From states [B, S] and actions [B, A] to raw values [M, B, C].
Values = Callable[[np.ndarray, np.ndarray], np.ndarray]


def fit(
  items: Backup,
  policies: Sequence[int],
  possible: np.ndarray,
  horizon: float,
  width: int,
  updates: int,
  rng: np.random.Generator,
) -> Values:
  """`possible` holds the lowest and highest values that can be, [2, C]."""
  # Q = offset + scale * network, so the fit starts from the best constant value.
  signals, leak = items.signals, 1 - items.discount[:, None]
  offset = signals.mean(axis=0) / leak.mean()
  centred = signals - leak * offset
  scale = _VALUE_SCALE * centred.std(axis=0) * horizon
  scale = np.maximum(scale, 1e-6 * np.abs(offset) + 1e-30)
  items = jax.tree.map(
    lambda x: np.asarray(x, np.float32), items._replace(signals=centred / scale)
  )
  learner = FittedQLearner(
    example=jax.tree.map(lambda x: x[0], items),
    policies=policies,
    bounds=(possible - offset) / scale,
    width=width,
    num_updates=updates,
  )
  values = _train(learner, items, jax.random.key(rng.integers(2**31)))

  def q(states: np.ndarray, actions: np.ndarray) -> np.ndarray:
    # In chunks of one shape, so that there is one program.
    count = len(states)
    padded = np.arange(count + -count % _CHUNK_STATES) % count
    chunks = [values(states[x], actions[x]) for x in padded.reshape(-1, _CHUNK_STATES)]
    return offset + scale * np.concatenate(chunks, axis=1, dtype=float)[:, :count]

  return q


def _train(learner: FittedQLearner, items: Backup, key: Key) -> Values:
  loop = Loop(None, DatasetTable(dataset=items, batch_size=_BATCH_SIZE), learner)
  state, updates = loop.init(key), learner.num_updates
  with contextlib.closing(Progress(0, updates, 'updates')) as progress:
    for done in range(0, updates, _CHUNK_UPDATES):
      interrupts.raise_if_stop_requested()
      state = loop.run(state, count := min(_CHUNK_UPDATES, updates - done))
      progress.show(done + count)
  values = jax.jit(learner.values, compiler_options=compiler_options())
  return functools.partial(values, loop.params(state))
