"""Running pure environments in tests."""

import jax

KEY = jax.random.key(0)


def jit(function):
  """`jax.jit` without LLVM's optimiser, which would take most of these tests' time."""
  return jax.jit(function, compiler_options={'xla_backend_optimization_level': 0})


def roll_out(environment, action, max_steps=2000):
  """The time steps, after the first, of an episode with one action throughout."""
  step = jit(environment.step)
  state, timestep = jit(environment.reset)(KEY)
  timesteps = []
  while not timestep.last() and len(timesteps) < max_steps:
    state, timestep = jax.device_get(step(state, action, KEY))
    timesteps.append(timestep)
  return timesteps


def reset_many(environment, count):
  """States and first time steps, as NumPy arrays [count, ...]."""
  reset = jit(jax.vmap(environment.reset))
  return jax.device_get(reset(jax.random.split(KEY, count)))
