"""Our PPO, Brax's, or random actions on one task, all scored by the same code."""

import functools
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from workloads import protocol

_STRETCHES = 10
_EPISODES, _EPISODE_LENGTH = 32, 1000

Act = Callable[[jax.Array, jax.Array], jax.Array]  # From observations and a key.
Trained = Iterator[tuple[Act, protocol.Json]]


def run(side: str, task: protocol.Json, **rest: Any) -> protocol.Json:
  # No rate includes compiling, so the seeds and the sides may share programs.
  jax.config.update('jax_enable_compilation_cache', True)
  jax.config.update('jax_compilation_cache_dir', task['cache'])
  bare = _bare_task(task['name'], task['kwargs'])
  train = {'ours': _ours, 'brax': _brax, 'random': _random}[side]
  score, runs = _scorer(bare), train(bare, task['name'], task['kwargs'], **rest)
  return {'runs': [found | {'return': score(act)} for act, found in runs]}


def _bare_task(name: str, kwargs: protocol.Json) -> Any:
  """As its own library makes it."""
  library, name = name.split(':')
  if library == 'playground':
    from mujoco_playground import registry

    return registry.load(name, config_overrides={'impl': 'jax', **kwargs})
  from brax import envs

  with warnings.catch_warnings(action='ignore'):
    task = envs.get_environment(name, **kwargs)
  task.sys = task.sys.replace(mj_model=None)  # Brax's check of it fails on MuJoCo 4.
  return task


def _scorer(task: Any) -> Callable[[Act], float]:
  """The mean return of the same episodes, with none of either side's wrappers."""

  def compiled(method: Any) -> Any:
    # Without weak types, for which the step would compile twice.
    firm = functools.partial(jax.tree.map, lambda x: x.astype(x.dtype))
    return jax.jit(lambda *x: firm(jax.vmap(method)(*x)))

  reset, step = compiled(task.reset), compiled(task.step)
  keys = jax.random.split(jax.random.PRNGKey(2**20), _EPISODES + _EPISODE_LENGTH)

  def score(act: Act) -> float:
    act, state = jax.jit(act), reset(keys[:_EPISODES])
    totals, is_alive = np.zeros(_EPISODES), np.ones(_EPISODES, bool)
    for key in np.asarray(keys[_EPISODES:]):
      state = step(state, act(state.obs, key))
      totals += np.where(is_alive, state.reward, 0)
      is_alive &= np.asarray(state.done) == 0
      if not is_alive.any():
        break
    return float(totals.mean())

  return score


def _random(task: Any, *_: Any) -> Trained:
  shape = _EPISODES, task.action_size
  yield lambda _, key: jax.random.uniform(key, shape, minval=-1), {}


def _ours(
  _: Any, name: str, kwargs: protocol.Json, recipe: str, steps: int, seeds: list[int]
) -> Trained:
  import acmelike
  from acmelike.core import restart

  bindings = [f'ENV={name!r}', f'make_environment.kwargs={kwargs!r}', f'STEPS={steps}']
  with acmelike.open_loop(recipe, bindings) as loop:
    actor, learner = loop.source.actor, loop.learner

    def mode(params: Any, observation: jax.Array) -> jax.Array:
      memory = actor.initial_memory()
      return actor.select_action(params, memory, restart(observation), None)[0]

    for seed in seeds:
      state, stopwatch = loop.init(jax.random.key(seed)), protocol.Stopwatch()
      for _ in range(_STRETCHES):
        state = loop.run(state, steps // loop.steps_per_call // _STRETCHES)
        stopwatch.mark(loop.counts(state).steps)
      act = jax.vmap(functools.partial(mode, loop.params(state)))
      sgd_steps = learner.num_epochs * learner.num_minibatches
      found = _measured(stopwatch, loop.counts(state).updates * sgd_steps)
      yield lambda observations, _, act=act: act(observations), found


def _brax(
  task: Any,
  name: str,
  _: protocol.Json,
  settings: protocol.Json,
  choices: protocol.Json,
  steps: int,
  seeds: list[int],
) -> Trained:
  """`settings` are our recipe's, which fix the work. `choices` are Brax's arguments."""
  from brax.training.agents.ppo import networks, train
  from mujoco_playground import wrapper

  jax.device_put_replicated = _replicated  # Brax calls it, and JAX 0.10 has dropped it.
  choices, minibatch = dict(choices), settings['batch'] // settings['minibatches']
  make_networks = functools.partial(
    networks.make_ppo_networks,
    policy_hidden_layer_sizes=settings['policy_sizes'],
    value_hidden_layer_sizes=settings['value_sizes'],
    activation=getattr(jax.nn, choices.pop('activation')),
  )
  for seed in seeds:
    stopwatch = protocol.Stopwatch()
    make_policy, params, _ = train.train(
      task,
      steps,
      episode_length=_EPISODE_LENGTH,
      wrap_env_fn=wrapper.wrap_for_brax_training if 'playground' in name else None,
      batch_size=minibatch // choices['unroll_length'],
      num_minibatches=settings['minibatches'],
      num_updates_per_batch=settings['epochs'],
      normalize_observations=True,
      network_factory=make_networks,
      num_evals=_STRETCHES + 1,
      run_evals=False,
      progress_fn=lambda steps, _, mark=stopwatch.mark: mark(steps),
      seed=seed,
      **choices,
    )
    policy = make_policy(params, deterministic=True)
    updates = stopwatch.steps // settings['batch']
    found = _measured(stopwatch, updates * settings['gradient_steps'])
    yield lambda *x, policy=policy: policy(*x)[0], found


def _measured(stopwatch: protocol.Stopwatch, gradient_steps: int) -> protocol.Json:
  work = {'steps': stopwatch.steps, 'gradient_steps': int(gradient_steps)}
  return {'work': work, 'rate': stopwatch.steady_rate()}


def _replicated(tree: Any, devices: list[Any]) -> Any:
  rows = jax.NamedSharding(jax.sharding.Mesh(np.array(devices), ('i',)), jax.P('i'))
  stacked = jax.tree.map(lambda x: jnp.stack([x] * len(devices)), tree)
  return jax.device_put(stacked, rows)


if __name__ == '__main__':
  protocol.serve(run)
