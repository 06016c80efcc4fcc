"""The tables of results.py on fitted Q evaluation, against Monte-Carlo truth."""

import dataclasses
import pathlib
import tempfile
import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from dm_env import specs
from trainer import Options
from workloads.report import line

from acmelike.core import Key, TimeStep, Tree, restart, transition
from acmelike.datasets import Dataset
from acmelike.environments.classic import Pendulum
from acmelike.evaluation import FittedQEvaluator
from acmelike.experiment.saved_runs import read_params
from acmelike.experiment.settings import configured_experiment
from acmelike.runs import spec_files
from acmelike.runs.configuration import configured
from acmelike.runs.run_directory import RunDirectory
from acmelike.sources.offline import OfflineData

_SEEDS = 3
_EPISODES = 500
_TRUTH_EPISODES = 4000
_TRUTH_STEPS = 900  # 0.99 ** 900 is 1e-4.


class Linear:
  """s' = 0.9 s + 0.3 a, r = -|s - 0.5|^2, in two dimensions."""

  def action_spec(self) -> specs.BoundedArray:
    return specs.BoundedArray((2,), np.float32, -1, 1)

  def reset(self, key: Key) -> tuple[jax.Array, TimeStep]:
    state = 0.4 * jax.random.normal(key, (2,))
    return state, restart(state)

  def step(
    self, state: jax.Array, action: jax.Array, key: Key
  ) -> tuple[jax.Array, TimeStep]:
    after = 0.9 * state + 0.3 * action
    return after, transition(-jnp.sum((state - 0.5) ** 2), after)


@dataclasses.dataclass(frozen=True)
class Controller:
  """An actor that is a function of the observation and a key."""

  act: Callable[[jax.Array, Any], jax.Array]

  def initial_memory(self) -> Tree:
    return ()

  def draw_noise(self, key: Key, batch_shape: tuple[int, ...]) -> Tree:
    return jax.random.split(key, batch_shape)

  def select_action(
    self, params: Tree, memory: Tree, timestep: TimeStep, noise: Tree | None
  ) -> tuple[jax.Array, Tree, Tree]:
    return self.act(timestep.observation, noise), (), memory


def swing_up(observation: jax.Array, _: Any) -> jax.Array:
  """Pumps in energy, and balances near the top."""
  cos, sin, spin = observation
  energy = spin**2 / 2 + 15 * (cos - 1)
  balance = -10 * jnp.arctan2(sin, cos) - 2 * spin
  return jnp.clip(jnp.where(cos > 0.85, balance, -0.5 * energy * spin), -2, 2)[None]


# The environment, the length of a logged episode, the behaviour, and the policy.
TASKS: dict[str, tuple[Any, int, Controller, Controller]] = {
  'linear': (
    Linear(),
    50,
    Controller(lambda _, key: jnp.tanh(0.8 * jax.random.normal(key, (2,)))),
    Controller(lambda state, _: 0.8 * jnp.tanh(1 - 2 * state)),
  ),
  'pendulum': (
    Pendulum(),
    200,
    Controller(lambda _, key: jax.random.uniform(key, (1,), minval=-2, maxval=2)),
    Controller(swing_up),
  ),
}


def play(environment: Any, act: Any, key: Key, episodes: int, steps: int) -> Tree:
  """Observations, actions, rewards and next observations, [episodes, steps, ...]."""

  def advance(carry: Tree, key: Key) -> Tree:
    state, before = carry
    action = act(before, key)
    state, after = environment.step(state, action, key)
    return (state, after), (before.observation, action, after.reward, after.observation)

  def episode(key: Key) -> Tree:
    keys = jax.random.split(key, steps + 1)
    return jax.lax.scan(advance, environment.reset(keys[0]), keys[1:])[1]

  return jax.device_get(jax.jit(jax.vmap(episode))(jax.random.split(key, episodes)))


def as_data(played: Tree, bounds: specs.BoundedArray, seed: int) -> OfflineData:
  """By way of a file, as a user's log would come."""
  names = 'observations', 'actions', 'rewards', 'next_observations'
  timeouts = np.zeros(played[2].shape, bool)
  timeouts[:, -1] = True
  columns = dict(zip(names, played, strict=True))
  columns |= {'timeouts': timeouts, 'terminals': np.zeros_like(timeouts)}
  with tempfile.TemporaryDirectory() as folder:
    path = pathlib.Path(folder, 'log.npz')
    np.savez(path, **{name: np.concatenate(x) for name, x in columns.items()})
    limits = float(bounds.minimum), float(bounds.maximum)
    return OfflineData(Dataset(str(path), action_bounds=limits), lambda _: None, seed)


def report(task: str, seeds: range, actor: Any = None, params: Tree = ()) -> None:
  environment, length, behaviour, controller = TASKS[task]
  actor, evaluator = actor or controller, FittedQEvaluator()
  acts = {
    'policy': lambda timestep, _: actor.select_action(params, (), timestep, None)[0],
    'logged': lambda timestep, key: behaviour.act(timestep.observation, key),
  }
  factors, key = evaluator.discount ** np.arange(_TRUTH_STEPS), jax.random.key(1000)
  truths = {
    who: np.mean(
      play(environment, act, key, _TRUTH_EPISODES, _TRUTH_STEPS)[2] @ factors
    )
    for who, act in acts.items()
  }
  for seed in seeds:
    data_key, key = jax.random.split(jax.random.key(seed))
    played = play(environment, acts['logged'], data_key, _EPISODES, length)
    data = as_data(played, environment.action_spec(), seed)
    began = time.process_time()
    results = evaluator.estimate(data, actor, params, key, sample_actions=False)
    seconds, cells = time.process_time() - began, [task, str(seed)]
    for who, truth in truths.items():
      names = (f'eval/{who}_value{end}' for end in ('', '_low', '_high'))
      mean, low, high = (results.get(name, np.nan) for name in names)
      cells += [f'{mean:.4g} ({low:.4g} to {high:.4g})', f'{truth:.4g}']
      cells.append(f'{(mean - truth) / abs(truth):+.1%}')
    cells += [f'{results["eval/share_outside_data"]:.1%}', f'{seconds:.0f}']
    line(*cells)


def show(part: str, options: Options) -> None:
  """With --run, Pendulum's policy is that run's, not the hand-written controller."""
  columns = 'task, seed, policy, true, error, logged, true, error, outside data, CPU s'
  line(*columns.split(', '), is_header=True)
  seeds = options.seeds_up_to(_SEEDS)
  if options.run and part == 'pendulum':
    run = RunDirectory(options.run)
    record = run.require_record()
    with configured([run.config]):
      spec, phase = spec_files.decode(record.spec), configured_experiment().phase
      actor, learner = phase.build_agent(spec, record.num_updates)
      report(part, seeds, actor, read_params(run, learner))
  else:
    report(part, seeds)
