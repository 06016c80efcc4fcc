"""Training a trajectory model in a phase, and generating a dataset from it."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from acmelike.components import component
from acmelike.core import Adder, Key, Step, Tree
from acmelike.core.assembly import Assembly
from acmelike.core.compiling import repeatable_options
from acmelike.datasets.episodes import Episodes
from acmelike.errors import DivergenceError, UsageError
from acmelike.networks import TrajectoryModel
from acmelike.networks.trajectory_model import ModelParams
from acmelike.sources.diffusion.guided import WindowGenerator
from acmelike.sources.offline import OfflineData
from acmelike.utils import interrupts, limits
from acmelike.utils.progress import say


@component
class ModelBuilder:
  """Makes a phase train a model of the data's raw steps, with no policy or actor.

  The next phase starts afresh, and its components may name the `model`.
  """

  trains_model = True
  no_policy = (
    'This run trained a trajectory model, not a policy. To train a policy on its data, '
    'run gin/pgd.gin with MODEL set to this run.'
  )

  model: Callable[..., Any] = TrajectoryModel

  def build(self, assembly: Assembly) -> None:
    assembly.make('model', self.model)

  def dataset_adder(self, assembly: Assembly, data: OfflineData) -> Adder:
    _check_windows(data, assembly['model'].length)
    return assembly['adder']  # It sees raw rewards, and so serves every treatment.

  def generate(
    self,
    model: TrajectoryModel,
    params: ModelParams,
    guide: tuple[Any, Tree] | None,
    key: Key,
    steps: int | None,
    episodes: int | None,
    on_progress: Callable[[int], None],
  ) -> Episodes:
    """Each window is an episode. `guide` is an actor and its parameters."""
    generator, wanted = WindowGenerator(), steps or episodes or 0
    direction = guide and functools.partial(
      generator.guidance.direction, model, params, guide[0].policy, guide[1]
    )
    num_steps = wanted if steps else wanted * model.length
    limits.require_memory(
      16 * num_steps * model.window_shape[1], 'The synthetic dataset'
    )

    @functools.partial(jax.jit, compiler_options=repeatable_options())
    def generate(params: ModelParams, key: Key) -> tuple[Step, jax.Array]:
      count = min(wanted, generator.chunk_size)
      windows = generator.generate(model, params, key, count, direction)
      return model.decode(params, windows), jax.numpy.isfinite(windows).all()

    chunks: list[Step] = []
    done = 0
    while done < wanted:
      interrupts.raise_if_stop_requested()
      chunk, is_finite = generate(params, jax.random.fold_in(key, len(chunks)))
      if not is_finite:
        raise DivergenceError(
          'The trajectory model generated data that is not finite. Nothing is written.'
        )
      chunks.append(jax.device_get(chunk))
      is_real = chunks[-1].episode.length > 0
      done += is_real.sum() if steps else len(is_real)
      on_progress(min(done, wanted))
    return _as_episodes(
      jax.tree.map(lambda *x: np.concatenate(x)[:episodes], *chunks), steps
    )


def _check_windows(data: OfflineData, length: int) -> None:
  """Says which training episodes are too short for a model's windows."""
  chosen, episodes = data.preparation.training, data.episodes
  truncated = ~data.preparation.terminated
  spare = truncated * (2 - episodes.has_final_observation)
  lengths = episodes.lengths[chosen]
  is_short = lengths < length + spare[chosen]
  if is_short.all():
    raise UsageError(
      f'The episodes of {episodes.origin} are too short for TrajectoryModel.length = '
      f'{length}: the longest has {lengths.max():,} steps. A truncated one needs '
      'a step more than that length, or two if its last step has no known successor.'
    )
  if is_short.any():
    say(
      f'The model leaves out {is_short.sum():,} of {len(chosen):,} episodes '
      f'({lengths[is_short].sum() / lengths.sum():.1%} of the steps), which are too '
      f'short for its windows of {length}.'
    )


def _as_episodes(windows: Step, steps: int | None) -> Episodes:
  kept = windows.episode.length > 0
  if steps:
    kept &= kept.cumsum().reshape(kept.shape) <= steps
  (used,) = np.nonzero(kept.any(axis=1))
  lengths = kept.sum(axis=1)[used]

  def with_final(ends: np.ndarray, seen: np.ndarray, later: np.ndarray) -> np.ndarray:
    return np.insert(seen[kept], ends, later[used, lengths - 1], axis=0)

  return Episodes(
    observations=jax.tree.map(
      functools.partial(with_final, lengths.cumsum()),
      windows.observation,
      windows.next_observation,
    ),
    actions=windows.action[kept],
    rewards=windows.reward[kept].astype(np.float64),
    lengths=lengths.astype(np.int64),
    terminated=windows.discount[used, lengths - 1] == 0,
    has_final_observation=np.ones(len(used), bool),
  )
