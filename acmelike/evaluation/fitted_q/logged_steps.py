"""Chosen steps of a dataset as flat vectors, beside what a policy would do there."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from acmelike.core import Actor, Tree, transition
from acmelike.core.compiling import compiler_options
from acmelike.core.trees import take
from acmelike.networks.observations import to_features
from acmelike.sources.offline import OfflineData
from acmelike.utils import interrupts

_CHUNK_BYTES = 2**21
_MOST_CHUNK_STEPS = 2048
_MOST_STATE_NUMBERS = 2**23  # So wide observations get a smaller sample.
_THUMBNAIL = (8, 8)


class LoggedSteps:
  """A random sample of N steps, and an actor's action at any step.

  Attributes:
    episodes: all the data.
    terminated: for every episode, whether no value follows its end.
    steps: the indices of those in the sample, [N], in random order.
    states: their observations, flat and standardised, [N, S].
    proposed: the actor's actions there, as an environment would receive them.
  """

  def __init__(
    self,
    data: OfflineData,
    actor: Actor,
    params: Tree,
    sample_actions: bool,
    max_steps: int,
    rng: np.random.Generator,
  ):
    def act(params: Tree, observation: Tree, memory: Tree, noise: Tree) -> jax.Array:
      memory = actor.initial_memory() if memory is None else memory
      return actor.select_action(params, memory, transition(0.0, observation), noise)[0]

    def act_on_chunk(params: Tree, observations: Tree, memory: Tree, seed: int) -> Tree:
      key = jax.random.key(seed)
      noise = actor.draw_noise(key, (self._chunk,)) if sample_actions else None
      actions = jax.vmap(act, (None, 0, 0, 0))(params, observations, memory, noise)
      return _flatten(data.spec.observations, observations), actions

    self.episodes, self.terminated = data.episodes, data.preparation.terminated
    self._action_spec, self._params, self._rng = data.spec.actions, params, rng
    self._act = jax.jit(act_on_chunk, compiler_options=compiler_options())
    first = self.observations_at(np.arange(1))
    step_bytes = sum(x.nbytes for x in jax.tree.leaves(first))
    self._chunk = min(max(_CHUNK_BYTES // step_bytes, 1), _MOST_CHUNK_STEPS)
    state = jax.eval_shape(lambda x: _flatten(data.spec.observations, x), first)
    self.steps = self._sample(min(max_steps, _MOST_STATE_NUMBERS // state.size))
    states, self.proposed = self._visit_raw(self.steps)
    self._standard_states = _standardiser(states)
    logged = self.episodes.actions[self.steps]
    self._standard_actions = _standardiser(self._flat(logged))
    self.states = self._standard_states(states)

  def episode_of(self, steps: np.ndarray) -> np.ndarray:
    return np.searchsorted(self.episodes.starts, steps, side='right') - 1

  def terminates(self, steps: np.ndarray) -> np.ndarray:
    episode, data = self.episode_of(steps), self.episodes
    is_last = steps + 1 == data.starts[episode] + data.lengths[episode]
    return is_last & self.terminated[episode]

  def observations_at(self, steps: np.ndarray, after: bool = False) -> Tree:
    indices = steps + self.episode_of(steps) + after
    return jax.tree.map(lambda x: x[indices], self.episodes.observations)

  def visit(
    self, steps: np.ndarray, after: bool = False, memory: Tree = None
  ) -> tuple[np.ndarray, np.ndarray]:
    """As `states` and `proposed`, before or after the steps with these indices.

    `memory` is the actor's at each, if not its first.
    """
    states, actions = self._visit_raw(steps, after, memory)
    return self._standard_states(states), actions

  def action_inputs(self, actions: np.ndarray) -> np.ndarray:
    """Actions [N, ...] as standardised vectors [N, A]."""
    return self._standard_actions(self._flat(actions))

  def _sample(self, count: int) -> np.ndarray:
    """Of the steps whose outcome is known."""
    is_whole = self.terminated | self.episodes.has_final_observation
    lengths = self.episodes.lengths - ~is_whole
    ends = np.cumsum(lengths)
    places = self._rng.choice(ends[-1], min(count, ends[-1]), replace=False)
    episode = np.searchsorted(ends, places, side='right')
    return self.episodes.starts[episode] + places - (ends - lengths)[episode]

  def _visit_raw(
    self, steps: np.ndarray, after: bool = False, memory: Tree = None
  ) -> tuple[np.ndarray, np.ndarray]:
    chunks = []
    for begin in range(0, len(steps), self._chunk):
      interrupts.raise_if_stop_requested()
      padded = np.resize(np.arange(begin, len(steps))[: self._chunk], self._chunk)
      seen = self.observations_at(steps[padded], after)
      seed = int(self._rng.integers(2**31))
      chunk = self._act(self._params, seen, take(memory, padded), seed)
      chunks.append(jax.device_get(chunk))
    states, actions = (np.concatenate(x) for x in zip(*chunks, strict=True))
    return states[: len(steps)], actions[: len(steps)]

  def _flat(self, actions: np.ndarray) -> np.ndarray:
    spec = self._action_spec
    if spec.dtype.kind != 'f':
      choices = np.arange(spec.minimum.min(), spec.maximum.max() + 1)
      actions = actions[..., None] == choices
    return actions.reshape(len(actions), -1).astype(np.float32)


def _standardiser(sample: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
  mean = sample.mean(axis=0, dtype=np.float64).astype(np.float32)
  std = (sample - mean).std(axis=0)
  std[std <= 1e-7 * np.abs(mean)] = np.inf  # A constant column teaches nothing.
  return lambda x: (x - mean) / std


def _flatten(spec: Tree, observations: Tree) -> jax.Array:
  features = to_features(spec, observations)
  vectors = [features.continuous, features.categories]
  for images in features.images:
    shape = len(images), *_THUMBNAIL, images.shape[-1]
    vectors.append(
      jax.image.resize(images / 255, shape, 'linear').reshape(shape[0], -1)
    )
  return jnp.concatenate(vectors, axis=1)
