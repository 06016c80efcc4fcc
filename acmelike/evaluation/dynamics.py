"""How far synthetic steps are from what the simulator does."""

from typing import Any

import jax
import numpy as np

from acmelike.core import Step, Tree, find
from acmelike.core.abilities import HostSettable, Settable


def dynamics_error(environment: Any, steps: Step) -> float | None:
  """mean (s' - true s')^2 / mean (true s' - s)^2, so 1 is as bad as "nothing moves".

  None where the simulator cannot be set to an observation. `steps`: [B, ...].
  """
  steps = jax.device_get(steps)
  has_successor = (steps.episode.length > 0) & (steps.discount > 0)
  steps = jax.tree.map(lambda x: x[has_successor], steps)
  true = _successors(environment, steps) if has_successor.any() else None
  if true is None:
    return None

  def distance(other: Tree) -> float:
    squares = jax.tree.map(lambda x, y: np.sum(np.square(x - y)), true, other)
    return float(sum(jax.tree.leaves(squares)))

  moved = distance(steps.observation)
  return distance(steps.next_observation) / moved if 0 < moved < np.inf else None


def _successors(environment: Any, steps: Step) -> Tree | None:
  if host := find(HostSettable, environment):
    return host.successors(steps.observation, steps.action)
  if not (settable := find(Settable, environment)):
    return None

  def successor(observation: Tree, action: jax.Array) -> Tree:
    state = settable.state_at(observation)
    return environment.step(state, action, jax.random.key(0))[1].observation

  return jax.device_get(jax.vmap(successor)(steps.observation, steps.action))
