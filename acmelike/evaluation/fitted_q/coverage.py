"""Whether a policy's actions are ones that the log took in similar states."""

import numpy as np

from acmelike.utils import interrupts

_NEIGHBOURS = 64
_NEIGHBOURS_PER_CHOICE = 6  # A uniform behaviour then misses a choice once in 400.
_TOLERANCE = 0.1  # Of the actions' range. 64 uniform draws miss an end once in 850.
_QUERIES = 1000
_REFERENCES = 50_000
_CHUNK = 50  # Queries at once.


def share_outside_data(
  states: np.ndarray, logged: np.ndarray, proposed: np.ndarray
) -> float:
  """The fraction of states in which the proposed action has no logged one near it.

  An action is outside if, in any one element, it is far from the actions of all the
  nearest logged states. Elements are taken one by one because no sample fills a
  space of many dimensions: even uniform actions would seem to miss its corners.

  Args:
    states: [N, D], standardised, in random order. The first ones stand for all.
    logged: the action taken in each, [N, ...]; integers if discrete.
    proposed: the policy's action in each, or in the first few alone.
  """
  states = states[:_REFERENCES]
  logged, proposed = (x.reshape(len(x), -1)[: len(states)] for x in (logged, proposed))
  if logged.dtype.kind == 'f':
    low, high = np.percentile(logged, [0.5, 99.5], axis=0)
    # The second term is for rounding, where an element is constant.
    count, tolerance = _NEIGHBOURS, _TOLERANCE * (high - low) + 1e-5 * np.abs(high)
  else:
    choices = max(len(np.unique(column)) for column in logged.T)
    count, tolerance = max(_NEIGHBOURS, _NEIGHBOURS_PER_CHOICE * choices), 0
  count, squares = min(count, len(states)), np.einsum('nd,nd->n', states, states)
  outside = []
  for begin in range(0, min(len(proposed), _QUERIES), _CHUNK):
    interrupts.raise_if_stop_requested()
    chunk = slice(begin, min(begin + _CHUNK, len(proposed)))
    distances = squares - 2 * states[chunk] @ states.T  # Less a constant per query.
    nearest = np.argpartition(distances, count - 1, axis=1)[:, :count]
    gaps = np.abs(logged[nearest] - proposed[chunk, None]).min(axis=1)
    outside.append((gaps > tolerance).any(axis=1))
  return float(np.concatenate(outside).mean())
