"""Settings that follow the problem. A recipe binds them, as in `@auto.discount()`.

Before a run is built, each such binding is replaced by its value, so that config.gin
holds plain numbers. A later binding of the same name wins, as any other would.
"""

import contextvars
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import gin
import numpy as np

from acmelike.actors import RandomActor
from acmelike.components import Count, check
from acmelike.config import state
from acmelike.core import HostEnvironment, make_environment_spec, streams
from acmelike.core.specs import bounds, with_bounds
from acmelike.core.traits import EnvironmentTraits
from acmelike.evaluation.episodes import EpisodeRunner, Evaluator, Size
from acmelike.evaluation.protocols import whole
from acmelike.utils.progress import say

_MODULE = 'acmelike.auto'
_LONGEST_GROWTH = 1000  # That is allowed for, in episodes that random play ends early.
_LONGEST = 30_000  # That random play waits for.
_MOST_ENVS, _FEWEST_UPDATES = 50, 10


class Problem(NamedTuple):
  """What the settings follow. The defaults serve where there is no environment."""

  steps: int = 1_000_000
  episode_steps: int = 1000  # That a trained policy's episodes may well have.
  is_fixed: bool = True  # Whether they all have that many.
  shards: int = 1  # That the parallel environments must divide into.

  @property
  def batch(self) -> float:
    """A larger budget buys both more updates and steadier ones. A cost is estimated
    from whole episodes, so a batch has twenty if that leaves 120 updates."""
    episodes = min(20 * self.episode_steps, self.steps / 120)
    return min(max(4 * math.sqrt(self.steps), episodes), 50_000)


_problem = contextvars.ContextVar('problem', default=Problem())  # noqa: B039


@gin.configurable(module=_MODULE)
def num_envs() -> int:
  """As many as give each a whole episode in a batch."""
  problem = _problem.get()
  count = min(problem.batch / problem.episode_steps, _MOST_ENVS)
  return problem.shards * max(1, round(count / problem.shards))


@gin.configurable(module=_MODULE)
def sequence_length() -> int:
  """Whole episodes, if they keep in step. Or a batch would hold one time of day."""
  problem, count = _problem.get(), gin.get_bindings('EnvironmentSource')['num_envs']
  count = check('EnvironmentSource.num_envs', count, Count)
  length, span = problem.batch / count, problem.episode_steps
  if problem.is_fixed:
    length = span * max(1, round(length / span))
  return max(1, round(min(length, problem.steps / count / _FEWEST_UPDATES)))


@gin.configurable(module=_MODULE)
def discount() -> float:
  """A horizon of two thirds of an episode, and from 100 to 1,000 steps."""
  return round(1 - 1 / float(np.clip(_problem.get().episode_steps / 1.5, 100, 1000)), 5)


@gin.configurable(module=_MODULE)
def lambda_() -> float:
  """Advantages take in a fiftieth of an episode, and 10 to 20 steps."""
  return round(1 - 1 / float(np.clip(_problem.get().episode_steps / 50, 10, 20)), 5)


@gin.configurable(module=_MODULE)
def target_lambda() -> float:
  """A critic's targets take in a tenth of an episode, and 40 to 200 steps."""
  return round(1 - 1 / float(np.clip(_problem.get().episode_steps / 10, 40, 200)), 5)


def restore(stored: Mapping[str, Any]) -> None:
  """Takes the values that a run has recorded, whatever would be chosen now."""
  for name, key in state.bindings_to_calls(_MODULE).items():
    if name in stored:
      gin.bind_parameter(key, stored[name])


def choose(environment: Any, steps: int, shards: int) -> int:
  """Binds the values that are still open, and returns the steps that it took."""
  if not (open_keys := state.bindings_to_calls(_MODULE)):
    return 0
  length, is_fixed, taken = _measure_episodes(environment, steps)
  token = _problem.set(Problem(steps, length, is_fixed, shards))
  try:
    chosen = {name: state.value_of(key) for name, key in open_keys.items()}
  finally:
    _problem.reset(token)
  for name, key in open_keys.items():
    gin.bind_parameter(key, chosen[name])
  settings = ', '.join(f'{name} = {value}' for name, value in chosen.items())
  about = 'about ' * (not is_fixed)
  say(f'Chosen for {steps:,} steps in episodes of {about}{length:,}: {settings}.')
  return taken


def _measure_episodes(environment: Any, budget: int) -> tuple[int, bool, int]:
  """By random play: their length, whether it is fixed, and the steps taken."""
  evaluator = Evaluator(episodes=16, sample_actions=True, max_episode_steps=budget)
  actor = _random_actor(environment)
  runner = EpisodeRunner(evaluator, environment, actor, runs_briefly=True)
  key = streams.key(0, streams.EVALUATION)  # Every seed gets the same settings.
  if isinstance(environment, HostEnvironment):
    lengths = whole(runner.play((), key, Size(1, budget // 10))).length
    if len(lengths) and 8 * runner.steps_taken < budget // 50:
      more = whole(runner.play((), key, Size(4, budget // 50)))
      lengths = np.append(lengths, more.length)
  else:
    lengths = runner.play((), key, Size(16, 16 * min(budget, _LONGEST))).length
  limit, taken = EnvironmentTraits.of(environment).max_decisions, runner.steps_taken
  if not len(lengths):
    return limit or max(min(budget // 10, _LONGEST), 1), bool(limit), taken
  is_alike = lengths.min() == lengths.max()
  if is_alike and (len(lengths) > 1 or limit in (None, lengths[0])):
    return int(lengths[0]), True, taken
  return round(max(lengths.mean(), min(limit or 0, _LONGEST_GROWTH))), False, taken


def _random_actor(environment: Any) -> RandomActor:
  spec = make_environment_spec(environment)
  if (actions := spec.actions).dtype.kind == 'f':  # It needs bounds.
    low, high = bounds(actions)
    low = np.where(np.isinf(low), np.minimum(high, 1) - 2, low)
    high = np.where(np.isinf(high), low + 2, high)
    spec = spec._replace(actions=with_bounds(actions, low, high))
  return RandomActor(spec)
