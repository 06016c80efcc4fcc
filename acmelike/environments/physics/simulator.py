"""MJX as functions of MuJoCo's state vector."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from acmelike.core import Key


class Simulator:
  """A state is MuJoCo's `mjSTATE_INTEGRATION`, from which all else is computed.

  An `mjx.Data` is far larger, and after a step its positions and sensors are those of
  the step before. XLA drops whatever of `forward` a task does not read.
  """

  def __init__(self, model: Any, on_device: Any):
    import mujoco

    self.model, self._on_device = model, on_device
    self._contents = int(mujoco.mjtState.mjSTATE_INTEGRATION)
    # Jitted, so that each is traced once.
    self.forward = jax.jit(self._forward)
    self.advance = jax.jit(self._advance, static_argnums=2)

  def state_of(self, data: Any) -> jax.Array:
    from mujoco import mjx

    return mjx.get_state(self._on_device, data, self._contents)

  def first_state(self, keyframe: str | None, noise: float, key: Key) -> jax.Array:
    import mujoco

    model, start = self.model, mujoco.MjData(self.model)
    if keyframe is not None:
      mujoco.mj_resetDataKeyframe(model, start, model.key(keyframe).id)
    state = np.zeros(mujoco.mj_stateSize(model, self._contents))
    mujoco.mj_getState(model, start, state, self._contents)
    data = self._data(jnp.asarray(state, jnp.float32))
    # Noise would sink a free body into the floor, and denormalise a quaternion.
    kinds = int(mujoco.mjtJoint.mjJNT_HINGE), int(mujoco.mjtJoint.mjJNT_SLIDE)
    is_noisy = np.isin(
      range(model.nq), model.jnt_qposadr[np.isin(model.jnt_type, kinds)]
    )
    draws = noise * jax.random.uniform(key, (model.nq + model.nv,), minval=-1)
    qpos, qvel = data.qpos + is_noisy * draws[: model.nq], data.qvel + draws[model.nq :]
    return self.state_of(data.replace(qpos=qpos, qvel=qvel))

  def pose(self, state: Any) -> dict[str, np.ndarray]:
    """What a renderer needs, found on the host."""
    import mujoco

    data = mujoco.MjData(self.model)
    mujoco.mj_setState(self.model, data, np.array(state, np.float64), self._contents)
    return {
      'qpos': data.qpos,
      'mocap_pos': data.mocap_pos,
      'mocap_quat': data.mocap_quat,
    }

  def _data(self, state: jax.Array) -> Any:
    from mujoco import mjx

    blank = mjx.make_data(self.model, impl='jax')
    return mjx.set_state(self._on_device, blank, state, self._contents)

  def _forward(self, state: jax.Array) -> Any:
    from mujoco import mjx

    return mjx.forward(self._on_device, self._data(state))

  def _advance(self, state: jax.Array, action: jax.Array, steps: int) -> jax.Array:
    from mujoco import mjx

    def step(state: jax.Array, _: None) -> tuple[jax.Array, None]:
      data = self._data(state).replace(ctrl=action)
      return self.state_of(mjx.step(self._on_device, data)), None

    return jax.lax.scan(step, state, length=steps)[0]
