"""Diffusion's kinds of work take turns with a matrix product, in one process."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from dm_env import specs

from acmelike import core
from acmelike.core.compiling import compiler_options
from acmelike.experiment.settings import configured_experiment
from acmelike.learners import DenoisingLearner
from acmelike.networks import PolicyNetwork
from acmelike.runs.configuration import configured
from acmelike.sources import WindowGenerator
from workloads import machine, protocol

_SPEC = core.EnvironmentSpec(
  specs.Array((17,), np.float32), specs.BoundedArray((6,), np.float32, -1, 1)
)
_KEY = jax.random.key(0)
_UPDATES, _COPIES, _WINDOWS = 50, 16, 256


def _case(
  function: Callable[..., Any], count: int, *arguments: Any, learns: bool = False
) -> dict[str, Any]:
  traced = jax.jit(function).trace(*arguments)
  rows = len(jax.tree.leaves(arguments[-1])[0]) if learns else None
  options = compiler_options(only_batches=learns, batch_size=rows)
  program = traced.lower().compile(options)
  return {
    'run': functools.partial(program, *arguments),
    'count': count,
    'flop': machine.flop(traced.jaxpr.jaxpr) / count,
    'bytes': program.memory_analysis().temp_size_in_bytes,
    'rates': [],
  }


def _updates(learner: Any, data: core.Tree) -> dict[str, Any]:
  def steps(state: core.Tree, data: core.Tree) -> core.Tree:
    def step(state: core.Tree, key: core.Key) -> tuple[core.Tree, None]:
      return learner.step(state, core.Sample(data, None, None), key)[0], None

    return jax.lax.scan(step, state, jax.random.split(_KEY, _UPDATES))[0]

  return _case(steps, _UPDATES, jax.jit(learner.init)(_KEY), data, learns=True)


def _normal(*shape: int) -> jax.Array:
  return jax.random.normal(_KEY, shape)


def _idql() -> dict[str, Any]:
  with configured(['gin/idql.gin']):
    actor, learner = configured_experiment().phase.build_agent(_SPEC, 10**6)
    states, ones = _normal(256, 17), jnp.ones(256)
    data = core.Transition(states, _normal(256, 6), ones, ones, 0.99 * ones, -states)

    def act(params: core.Tree, observations: jax.Array, key: core.Key) -> Any:
      timesteps = jax.vmap(core.restart)(observations)
      select = jax.vmap(actor.select_action, in_axes=(None, None, 0, 0))
      return select(params, (), timesteps, actor.draw_noise(key, (_COPIES,)))[0]

    params = learner.params(jax.jit(learner.init)(_KEY))
    return {
      'IDQL, updates': _updates(learner, data),
      'IDQL, actions': _case(act, _COPIES, params, states[:_COPIES], _KEY),
    }


def _trajectories() -> dict[str, Any]:
  with configured(['gin/pgd.gin']):
    model = configured_experiment().phases[0].build_model(_SPEC)
    policy, generator = PolicyNetwork(_SPEC), WindowGenerator()
    both = jax.jit(model.init)(_KEY), jax.jit(policy.init)(_KEY)

    def generate(count: int, params: Any, policy_params: Any, key: core.Key) -> Any:
      direction = functools.partial(
        generator.guidance.direction, model, params, policy, policy_params
      )
      return generator.generate(model, params, key, count, direction)

    data = model.decode(both[0], _normal(64, *model.window_shape))
    return {
      'Trajectory model, updates': _updates(DenoisingLearner(model, 10**6), data),
      **{
        f'{count:,} guided windows': _case(
          functools.partial(generate, count), count, *both, _KEY
        )
        for count in (_WINDOWS, 8 * _WINDOWS)
      },
    }


def measure(turns: int) -> protocol.Json:
  cases, gflops = _idql() | _trajectories(), []
  for _ in range(turns):
    gflops.append(machine.matrix_gflops())
    for case in cases.values():
      case['rates'].append(case['count'] / machine.seconds(case['run']))
  for case in cases.values():
    del case['run']
  return {'cases': cases, 'gflops': gflops}


if __name__ == '__main__':
  protocol.serve(measure)
