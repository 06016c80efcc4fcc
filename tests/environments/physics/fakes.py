"""Tasks with no physics to compile, and the functions of a one-joint model."""

import types

import gin
import jax
import jax.numpy as jnp
import mujoco
from brax import envs
from ml_collections import config_dict
from mujoco import mjx
from mujoco_playground import State

SLIDER = """
<mujoco>
  <option timestep="0.01" {option}/>
  <worldbody>
    <light pos="0 0 3"/>
    <camera name="above" pos="0 0 3"/>
    <body name="target" mocap="true"><site size="0.05"/></body>
    <body name="block">
      <joint name="rail" type="slide" axis="1 0 0"/>
      <geom type="box" size="0.2 0.2 0.2" mass="1" contype="0" conaffinity="0"/>
    </body>
    {bodies}
  </worldbody>
  <actuator>{actuators}</actuator>
  <keyframe><key name="far" qpos="0.7"/></keyframe>
</mujoco>
"""


def slider(option='', bodies='', actuators='<motor joint="rail" ctrlrange="-1 3"/>'):
  return SLIDER.format(option=option, bodies=bodies, actuators=actuators)


@gin.configurable
def progress(model, data, action, next_data):
  block = model.body('block').id
  return next_data.xpos[block, 0] - data.xpos[block, 0]


class Walk(envs.Env):
  """Counts steps, with the shipped tasks' habits: it changes its state in place, starts
  a float as a whole number, and calls a fall a time-out."""

  action_size, observation_size, backend = 1, 2, 'none'

  def __init__(
    self, falls_at=10**6, breaks_at=10**6, breaks_to=jnp.nan, has_cost=False
  ):
    self._falls_at, self._breaks_at, self._breaks_to = falls_at, breaks_at, breaks_to
    self._metrics = ('reward/alive', 'cost') if has_cost else ('reward/alive',)

  def reset(self, rng):
    info = {'steps': 0, 'time_out': 0, 'start': jax.random.uniform(rng)}
    metrics = dict.fromkeys(self._metrics, 0)
    return envs.State(None, self._observe(info), 0.0, 0.0, metrics, info)

  def step(self, state, action):
    steps = state.info['steps'] + 1
    done = jnp.float32(steps >= self._falls_at)
    state.info.update(steps=steps, time_out=done)
    state.metrics.update(dict.fromkeys(self._metrics, 0.5))
    return state.replace(obs=self._observe(state.info), reward=1.0, done=done)

  def _observe(self, info):
    count = jnp.where(info['steps'] >= self._breaks_at, self._breaks_to, info['steps'])
    return {'state': jnp.array([count, info['start']]), 'privileged_state': jnp.ones(5)}


def playground_config():
  reward_config = config_dict.create(scale=1.0)
  return config_dict.create(
    episode_length=12, action_repeat=4, impl='warp', reward_config=reward_config
  )


def playground_task(config, config_overrides):
  """Its observation is the episode length that it was told of."""
  model = mujoco.MjModel.from_xml_string(slider())
  data, seen = (
    mjx.make_data(model, impl=config.impl),
    jnp.ones(1) * config.episode_length,
  )
  return types.SimpleNamespace(
    mj_model=model,
    action_size=1,
    reset=lambda rng: State(data, seen, 0.0, 0.0, {}, {}),
    step=lambda state, action: state.replace(reward=config.reward_config.scale),
  )
