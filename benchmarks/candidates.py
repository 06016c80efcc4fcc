"""The tables of results.py that compare IDQL, by its candidates, with IQL.

An agent's seeds train together under `jax.vmap`. Every agent has the same data and
updates, and begins its episodes in the same states.
"""

import contextlib
import dataclasses
import hashlib
import json
from collections.abc import Callable
from typing import Any, NamedTuple

import gin
import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from trainer import Options, medium_dataset
from workloads.report import interval, line

from acmelike import core
from acmelike.actors import D4RLActor
from acmelike.core.abilities import HoldsDataset
from acmelike.datasets.formats.d4rl_policy import read_d4rl_policy
from acmelike.datasets.scores import reference_returns
from acmelike.experiment.phase import BuiltPhase
from acmelike.experiment.settings import configured_experiment
from acmelike.runs.configuration import configured

_SEEDS, _UPDATES = 3, 20_000
_CANDIDATES = 1, 16, 64
_USUAL_DISCOUNT = 0.99
_BEHAVIOUR_DRAWS = 64

# By agent and figure: a value for each seed.
Figures = dict[str, dict[str, list[float]]]


class Task(NamedTuple):
  robot: str  # Whose medium dataset it has.
  episodes: int  # Of each seed.
  agents: tuple[str, ...]

  @property
  def environment(self) -> str:
    return f'{self.robot}-v5'


def _critics(discount: float, target_rate: float) -> tuple[str, ...]:
  return f'NStepAdder.discount={discount}', f'TwinCritic.target_rate={target_rate}'


_AGENTS = {
  'IDQL': ('idql', ()),
  'IQL': ('iql', ()),
  "IDQL with IQL's critics": ('idql', _critics(0.99, 0.005)),
  "IQL with IDQL's critics": ('iql', _critics(0.997, 0.05)),
}
TASKS = {
  'hopper': Task('Hopper', 32, tuple(_AGENTS)),
  'halfcheetah': Task('HalfCheetah', 8, ('IDQL', 'IQL')),
}


def _train(phase: BuiltPhase, seeds: range) -> core.Tree:
  """The parameters, [seeds, ...]."""
  loop = phase.loop

  def train(key: core.Key, dataset: core.Tree) -> core.Tree:
    def iterate(_: Any, state: Any) -> Any:
      return loop.iteration(state, dataset)

    return loop.params(jax.lax.fori_loop(0, phase.iterations, iterate, loop.init(key)))

  keys = jax.vmap(jax.random.key)(np.array(seeds))
  holder: Any = core.find(HoldsDataset, loop.table)
  return jax.jit(jax.vmap(train, (0, None)))(keys, holder.dataset)


def _distance(task: Task, spec: Any, options: Options) -> Callable[..., jax.Array]:
  """Of an action from the behaviour policy's mean, in its standard deviations."""
  if not options.d4rl:
    return lambda *_: jnp.float32(jnp.nan)
  stored = read_d4rl_policy(options.d4rl / f'{task.robot.lower()}_medium-v2.hdf5')
  actor = D4RLActor(spec, stored.nonlinearity, stored.distribution)

  def distance(timestep: core.TimeStep, action: jax.Array) -> jax.Array:
    noise = actor.draw_noise(jax.random.key(0), (_BEHAVIOUR_DRAWS,))
    select = jax.vmap(actor.select_action, (None, None, None, 0))
    draws = select(stored.params, (), timestep, noise)[0]
    return jnp.sqrt(jnp.sum((action - draws.mean(0)) ** 2) / draws.var(0).sum())

  return distance


def _play(
  task: Task, actors: list[Any], samples: bool, params: core.Tree, distance: Any
) -> dict[str, np.ndarray]:
  """Means over episodes, [actors, seeds]. All episodes advance together."""
  shape = len(actors), len(jax.tree.leaves(params)[0]), task.episodes

  @jax.jit
  def act(params: core.Tree, observations: jax.Array, time: int) -> Any:
    key = jax.random.fold_in(jax.random.key(0), time)

    def act_by(actor: Any, observations: jax.Array) -> Any:
      def one(params: core.Tree, observation: jax.Array, noise: core.Tree) -> Any:
        timestep = core.restart(observation)
        action = actor.select_action(params, (), timestep, noise)[0]
        return action, distance(timestep, action)

      noise = actor.draw_noise(key, shape[2:]) if samples else None
      each = jax.vmap(jax.vmap(one, (None, 0, 0)), (0, 0, None))
      return each(params, observations, noise)

    return jax.tree.map(lambda *x: jnp.stack(x), *map(act_by, actors, observations))

  running = {i: gymnasium.make(task.environment) for i in np.ndindex(shape)}
  first = [env.reset(seed=i[-1])[0] for i, env in running.items()]
  observations = np.reshape(first, (*shape, -1)).astype(np.float32)
  totals, time = np.zeros((*shape, 4)), 0
  while running:
    actions, distances = jax.device_get(act(params, observations, time))
    for i, env in list(running.items()):
      observations[i], reward, terminated, truncated, _ = env.step(actions[i])
      totals[i] += reward, _USUAL_DISCOUNT**time * float(reward), 1, distances[i]
      if terminated or truncated:
        running.pop(i).close()
    time += 1
  returns, discounted, length, summed = np.moveaxis(totals.mean(2), -1, 0)
  reference: Any = reference_returns(f'gymnasium:{task.environment}')
  return {
    'score': reference.score(returns),
    f'return discounted by {_USUAL_DISCOUNT}': discounted,
    'length': length,
    'distance': summed / length,
  }


def measure(name: str, agent: str, options: Options) -> Figures:
  """Trains and evaluates an agent, unless the folder has its figures."""
  task, (recipe, bindings) = TASKS[name], _AGENTS[agent]
  seeds = options.seeds_up_to(_SEEDS)
  shared = f"ENV='gymnasium:{task.environment}'", f'STEPS={_UPDATES}'
  dataset = medium_dataset(task.robot, options)
  with configured([f'gin/{recipe}.gin'], [*shared, dataset, *bindings]):
    digest = hashlib.sha256(f'{gin.config_str()}{task}{seeds}'.encode()).hexdigest()
    path = options.folder / f'idql-{name}-{digest[:8]}.json'
    if path.exists():
      return json.loads(path.read_text())
    experiment = configured_experiment()
    phase = experiment.phase.build(experiment.load_data())
    with contextlib.closing(phase.loop):
      params = _train(phase, seeds)
    actors = {agent: phase.actor}
    if recipe == 'idql':
      actors = {
        f'{agent}, N = {n}': dataclasses.replace(phase.actor, num_candidates=n)
        for n in _CANDIDATES
      }
    samples = experiment.evaluator.sample_actions
    distance = _distance(task, phase.spec, options)
    found = _play(task, list(actors.values()), samples, params, distance)
  figures = {
    actor: {figure: x[i].tolist() for figure, x in found.items()}
    for i, actor in enumerate(actors)
  }
  path.parent.mkdir(parents=True, exist_ok=True)
  path.write_text(json.dumps(figures))
  return figures


def show(name: str, options: Options) -> None:
  for agent in TASKS[name].agents:
    for actor, figures in measure(name, agent, options).items():
      (score, scores), *others = figures.items()
      if actor == f'IDQL, N = {_CANDIDATES[0]}':
        line(name, score, 'each seed', *dict(others), is_header=True)
      each = ', '.join(f'{x:.1f}' for x in scores)
      line(actor, interval(scores), each, *(f'{np.mean(x):.3g}' for _, x in others))
