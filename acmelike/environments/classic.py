"""Classic control, with the dynamics of Gymnasium's v1 tasks.

None of them counts steps: `make_environment` applies their `default_time_limit`.
"""

import math
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from dm_env import specs

from acmelike.components import NonNegative, Positive, component
from acmelike.core import Key, TimeStep, restart, transition
from acmelike.environments import drawing


def _wrap(angle: jax.Array) -> jax.Array:
  """The same angle, in [-pi, pi]."""
  return angle - math.tau * jnp.round(angle / math.tau)


class _ClassicTask:
  """Has no cost, and starts from a state that is uniform in [-bound, bound]."""

  _observation_size: ClassVar[int]
  _start_bounds: ClassVar[tuple[float, ...]]

  def observation_spec(self) -> specs.Array:
    return specs.Array((self._observation_size,), np.float32)

  def cost_spec(self) -> None:
    return None

  def reset(self, key: Key) -> tuple[jax.Array, TimeStep]:
    high = jnp.array(self._start_bounds, jnp.float32)
    state = jax.random.uniform(key, high.shape, jnp.float32, -high, high)
    return state, restart(self._observe(state))

  def _observe(self, state: jax.Array) -> jax.Array:
    return state


@component
class CartPole(_ClassicTask):
  """Balance a pole on a cart by pushing left or right.

  The state [4], which is also the observation, is the cart's position and velocity
  and the pole's angle and angular velocity.
  """

  default_time_limit: ClassVar[int] = 500
  _observation_size, _start_bounds = 4, (0.05,) * 4

  gravity: NonNegative = 9.8
  cart_mass: Positive = 1.0
  pole_mass: Positive = 0.1
  pole_length: Positive = 1.0
  force: Positive = 10.0
  dt: Positive = 0.02
  max_position: Positive = 2.4
  max_angle: Positive = math.radians(12)

  def action_spec(self) -> specs.BoundedArray:
    return specs.DiscreteArray(2)

  def step(
    self, state: jax.Array, action: jax.Array, key: Key
  ) -> tuple[jax.Array, TimeStep]:
    _, velocity, angle, spin = state
    cos, sin = jnp.cos(angle), jnp.sin(angle)
    mass, arm = self.cart_mass + self.pole_mass, self.pole_length / 2
    ratio = self.pole_mass / mass
    force = jnp.where(action == 1, self.force, -self.force)
    push = force / mass + ratio * arm * spin**2 * sin
    spin_rate = (self.gravity * sin - push * cos) / (arm * (4 / 3 - ratio * cos**2))
    acceleration = push - ratio * arm * spin_rate * cos
    state = state + self.dt * jnp.stack([velocity, acceleration, spin, spin_rate])
    out = (jnp.abs(state[0]) > self.max_position) | (jnp.abs(state[2]) > self.max_angle)
    return state, transition(1.0, self._observe(state), terminated=out)

  def render(self, state: np.ndarray) -> np.ndarray:
    x, _, angle, _ = state
    tip = (x + self.pole_length * np.sin(angle), self.pole_length * np.cos(angle))
    canvas = drawing.Canvas(self.max_position + 0.4)
    canvas.line((-self.max_position, 0), (self.max_position, 0), 0.04, drawing.GREY)
    canvas.box((x - 0.25, -0.14), (x + 0.25, 0.14), drawing.INK)
    canvas.line((x, 0), tip, 0.1, drawing.BLUE)
    return canvas.image()


@component
class CartPoleNoVelocity(CartPole):
  """CartPole that shows only the position and the angle, and so needs memory."""

  _observation_size = 2

  def _observe(self, state: jax.Array) -> jax.Array:
    return state[::2]


@component
class Pendulum(_ClassicTask):
  """Swing a weak pendulum up and hold it there.

  The state [2] is the angle from upright, in [-pi, pi], and the angular velocity.
  """

  default_time_limit: ClassVar[int] = 200
  _observation_size, _start_bounds = 3, (math.pi, 1)

  gravity: NonNegative = 10.0
  mass: Positive = 1.0
  length: Positive = 1.0
  max_torque: Positive = 2.0
  max_spin: Positive = 8.0
  dt: Positive = 0.05

  def action_spec(self) -> specs.BoundedArray:
    return specs.BoundedArray((1,), np.float32, -self.max_torque, self.max_torque)

  def step(
    self, state: jax.Array, action: jax.Array, key: Key
  ) -> tuple[jax.Array, TimeStep]:
    angle, spin = state
    torque = jnp.clip(action[0], -self.max_torque, self.max_torque)
    reward = -(angle**2 + 0.1 * spin**2 + 0.001 * torque**2)
    inertia = self.mass * self.length**2 / 3
    weight = self.mass * self.gravity * self.length / 2 * jnp.sin(angle)
    spin = spin + self.dt / inertia * (weight + torque)
    spin = jnp.clip(spin, -self.max_spin, self.max_spin)
    state = jnp.stack([_wrap(angle + self.dt * spin), spin])
    return state, transition(reward, self._observe(state))

  def state_at(self, observation: jax.Array) -> jax.Array:
    return jnp.stack([jnp.arctan2(observation[1], observation[0]), observation[2]])

  def render(self, state: np.ndarray) -> np.ndarray:
    canvas = drawing.Canvas(1.3)
    canvas.line((0, 0), (-np.sin(state[0]), np.cos(state[0])), 0.14, drawing.BLUE)
    canvas.disc((0, 0), 0.04, drawing.INK)
    return canvas.image()

  def _observe(self, state: jax.Array) -> jax.Array:
    return jnp.stack([jnp.cos(state[0]), jnp.sin(state[0]), state[1]])


@component
class Acrobot(_ClassicTask):
  """Swing the tip of a two-link arm above a line, driving only its elbow.

  The state [4] is the shoulder's angle from straight down, the elbow's angle, and
  their angular velocities. Each link has length, mass and moment of inertia 1.
  """

  default_time_limit: ClassVar[int] = 500
  _observation_size, _start_bounds = 6, (0.1,) * 4

  gravity: NonNegative = 9.8
  torque: Positive = 1.0
  dt: Positive = 0.2

  def action_spec(self) -> specs.BoundedArray:
    return specs.DiscreteArray(3)

  def step(
    self, state: jax.Array, action: jax.Array, key: Key
  ) -> tuple[jax.Array, TimeStep]:
    torque = self.torque * (jnp.asarray(action, jnp.float32) - 1)
    # One step of fourth-order Runge-Kutta.
    k1 = self._rates(state, torque)
    k2 = self._rates(state + self.dt / 2 * k1, torque)
    k3 = self._rates(state + self.dt / 2 * k2, torque)
    k4 = self._rates(state + self.dt * k3, torque)
    state = state + self.dt / 6 * (k1 + 2 * (k2 + k3) + k4)
    max_spins = jnp.array([4 * math.pi, 9 * math.pi], jnp.float32)
    angles, spins = _wrap(state[:2]), jnp.clip(state[2:], -max_spins, max_spins)
    state = jnp.concatenate([angles, spins])
    above = -jnp.cos(angles[0]) - jnp.cos(angles[0] + angles[1]) > 1
    reward = jnp.where(above, 0.0, -1.0)
    return state, transition(reward, self._observe(state), terminated=above)

  def render(self, state: np.ndarray) -> np.ndarray:
    angles = np.cumsum(state[:2])
    elbow, tip = np.cumsum(np.stack([np.sin(angles), -np.cos(angles)], -1), axis=0)
    canvas = drawing.Canvas(2.2)
    canvas.line((-2.2, 1), (2.2, 1), 0.03, drawing.GREEN)
    for joint, end in ((0, 0), elbow), (elbow, tip):
      canvas.line(joint, end, 0.16, drawing.BLUE)
      canvas.disc(joint, 0.06, drawing.INK)
    return canvas.image()

  def _rates(self, state: jax.Array, torque: jax.Array) -> jax.Array:
    """The state's derivative [4]: solves mass matrix @ accelerations = forces."""
    shoulder, elbow, shoulder_spin, elbow_spin = state
    cos, half_sin = jnp.cos(elbow), jnp.sin(elbow) / 2
    m11, m12, m22 = 3.5 + cos, 1.25 + cos / 2, 1.25
    outer_weight = self.gravity / 2 * jnp.sin(shoulder + elbow)
    inner_weight = self.gravity * 1.5 * jnp.sin(shoulder)
    coriolis = half_sin * elbow_spin * (elbow_spin + 2 * shoulder_spin)
    f1 = coriolis - inner_weight - outer_weight
    f2 = torque - half_sin * shoulder_spin**2 - outer_weight
    determinant = m11 * m22 - m12**2
    shoulder_rate = (m22 * f1 - m12 * f2) / determinant
    elbow_rate = (m11 * f2 - m12 * f1) / determinant
    return jnp.stack([shoulder_spin, elbow_spin, shoulder_rate, elbow_rate])

  def _observe(self, state: jax.Array) -> jax.Array:
    cos, sin = jnp.cos(state[:2]), jnp.sin(state[:2])
    return jnp.stack([cos[0], sin[0], cos[1], sin[1], state[2], state[3]])
