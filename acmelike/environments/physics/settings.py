"""What all physics tasks share: their settings, and what follows an unstable step."""

import functools
from typing import Literal

import jax
import jax.numpy as jnp

from acmelike.components import Count, Positive, component
from acmelike.core import TimeStep, Tree, transition
from acmelike.core.specs import NO_BOUND

# Logged under either `Physics.unstable`, so that a run can resume under the other.
UNSTABLE = 'unstable'
INSTABILITY = (
  'The physics became unstable: a step gave NaN, a number of 1e10 or more, or a joint '
  'faster than Physics.max_velocity. A shorter time step or weaker actuators may cure '
  'it. To cut such episodes short and count them, resume with Physics.unstable = '
  "'truncate'."
)


@component
class Physics:
  """Settings for 'brax:…', 'playground:…' and an `MJXTask`.

  Attributes:
    observation: which entry of a Brax or Playground task's dictionary the agent sees.
    unstable: what follows a step that gives NaN, 1e10 or more, or a joint faster than
      `max_velocity`. 'stop' ends the run with an error. 'truncate' undoes the step,
      cuts the episode short there, and counts it.
    max_velocity: of any joint, in metres or radians a second.
    camera: for video. By default the model's 'track', or else its first.
    width: of a video, in pixels.
    height: likewise.
  """

  observation: str = 'state'
  unstable: Literal['stop', 'truncate'] = 'stop'
  max_velocity: Positive = 1e4
  camera: str | None = None
  width: Count = 480
  height: Count = 360

  def guard(
    self,
    before: tuple[Tree, TimeStep],
    after: tuple[Tree, TimeStep],
    velocities: jax.Array,
  ) -> tuple[Tree, TimeStep]:
    """`after`, a state and its time step, or what takes its place if it is unstable."""
    state, timestep = after
    numbers = jax.tree.leaves((timestep.observation, timestep.reward, timestep.cost))
    # NaN fails every comparison.
    is_stable = jnp.all(jnp.abs(velocities) <= self.max_velocity)
    for each in numbers:
      is_stable &= jnp.all(jnp.abs(each) < NO_BOUND)
    select = functools.partial(jnp.where, is_stable)
    if self.unstable == 'stop':
      timestep = timestep._replace(reward=select(timestep.reward, jnp.nan))
    else:
      # Not a termination, which an agent with negative rewards would learn to seek.
      no_cost = jax.tree.map(jnp.zeros_like, timestep.cost)
      cut = transition(0.0, before[1].observation, cost=no_cost, truncated=True)
      undone = before[0], cut._replace(info=before[1].info)
      state, timestep = jax.tree.map(select, after, undone)
    return state, timestep._replace(logged={UNSTABLE: jnp.float32(~is_stable)})
