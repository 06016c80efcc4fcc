"""Run directories with random weights and statistics, for any spec. Nothing trains."""

import collections
import dataclasses

import gin
import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np
from dm_env import specs

from acmelike.components import component
from acmelike.core import EnvironmentSpec
from acmelike.core.specs import bounds
from acmelike.core.trees import by_path
from acmelike.experiment.settings import configured_experiment
from acmelike.networks import PolicyNetwork
from acmelike.runs import arrays, spec_files
from acmelike.runs.configuration import configured
from acmelike.runs.run_directory import Record, RunDirectory

VECTOR = specs.Array((3,), np.float64)
CHOICE = specs.DiscreteArray(4, np.int64)
CHOICES = specs.BoundedArray((2,), np.int32, [1, -1], [2, 1])
TORQUES = specs.BoundedArray((2,), np.float32, [-2, 10], [2, 50])
MASKED = {
  'observation': specs.BoundedArray((), np.int64, 5, 11),
  'action_mask': specs.BoundedArray((4,), np.int8, 0, 1),
}
# Neither container is in alphabetical order, which is how JAX flattens a plain dict.
NESTED = collections.OrderedDict(
  speed=VECTOR,
  image=specs.BoundedArray((2, 5, 6), np.uint8, 0, 255),
  rest=(
    specs.BoundedArray((2,), np.int8, -1, 2),
    collections.namedtuple('Pose', 'y x')(VECTOR, specs.Array((), np.float32)),
  ),
  flags=specs.Array((2,), bool),
  action_mask=specs.BoundedArray((5,), np.int8, 0, 1),
)


@gin.configurable
class NormalizingTorso(hk.Module):
  def __call__(self, inputs):
    hidden = hk.LayerNorm(-1, True, True)(hk.Linear(6)(inputs))
    return jnp.concatenate([jax.nn.gelu(hidden), jnp.sin(inputs)], axis=1)


@gin.configurable
class SortingTorso(hk.Module):
  def __call__(self, inputs):
    return jnp.sort(inputs)


@gin.configurable
class CallingTorso(hk.Module):
  def __call__(self, inputs):
    return jax.pure_callback(np.tanh, inputs, inputs, vmap_method='sequential')


@component
class CountingActor:
  """Has a memory of several dtypes that does not start at zero."""

  policy: PolicyNetwork
  reads_rewards = True

  def initial_memory(self):
    return {'count': jnp.int32(2**30 + 1), 'flag': True, 'sum': jnp.ones(2)}

  def draw_noise(self, key, batch_shape):
    return ()

  def select_action(self, params, memory, timestep, noise):
    action = memory['sum'] + memory['count'] % 7 + memory['flag'] + timestep.first()
    count, total = memory['count'] + 1, memory['sum'] + timestep.reward
    return action, (), {'count': count, 'flag': ~memory['flag'], 'sum': total}


def make_run(folder, recipe, observations, actions, *bindings, **more):
  run, rng = RunDirectory(folder), np.random.default_rng(0)
  spec = EnvironmentSpec(observations, actions, specs.Array((), np.float32), **more)
  lines = [f'import {__name__}', f"include 'gin/{recipe}.gin'"]
  lines += ['MLPTorso.hidden_sizes = (8,)', 'ConvTorso.output_size = 4', *bindings]
  blank = {field.name: None for field in dataclasses.fields(Record)}
  known = {'num_updates': 10, 'spec': spec_files.encode(spec), 'import_paths': []}
  run.describe(Record(**blank | known), '\n'.join(lines))
  with configured([run.config]):
    _, learner = configured_experiment().phase.build_agent(spec, 10)
    like = jax.eval_shape(lambda: learner.params(learner.init(jax.random.key(0))))

  def draw(path, leaf):
    if path.endswith(('variance', 'epsilon')):
      return rng.uniform(0.3, 0.7, leaf.shape)
    return rng.normal(size=leaf.shape) / np.prod(leaf.shape[:-1]) ** 0.5

  params = {
    p: np.array(draw(p, x), x.dtype) for p, x in by_path(like).items() if x.size
  }
  arrays.write_policy(run.policy, params)
  return run.path


def observe(spec, rng):
  def draw(part):
    if part.dtype.kind == 'f':
      return rng.normal(size=part.shape).clip(*bounds(part)).astype(part.dtype)
    low, high = getattr(part, 'minimum', 0), getattr(part, 'maximum', 1)
    return rng.integers(low, high, part.shape, endpoint=True).astype(part.dtype)

  return jax.tree.map(draw, spec)
