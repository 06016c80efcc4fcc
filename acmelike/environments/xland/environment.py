"""xminigrid's environments as a family of levels, each of which is a ruleset."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from dm_env import specs

from acmelike.components import Count, Index, check, component
from acmelike.core import Key, TimeStep, Tree, restart, transition
from acmelike.core.compiling import run_once
from acmelike.core.trees import strongly_typed
from acmelike.environments.checks import check_keywords
from acmelike.environments.levels import Family
from acmelike.environments.xland.rulesets import Rulesets
from acmelike.errors import UsageError, import_extra, suggest
from acmelike.utils import caches

_OWN_LAYOUTS = {'R1-6x6': ('R1-9x9', {'height': 6, 'width': 6, 'max_steps': 12})}
_PREFIX = 'XLand-MiniGrid-'
_NOT_SETTINGS = ('ruleset', 'render_mode', 'grid_type')
_TILES, _COLOURS, _FLOOR = 13, 12, 1


@component
class XLand(Family):
  """An observation is the agent's `direction`, and its `view`: (tile, colour) pairs.

  Attributes:
    name: a registered id, whose 'XLand-MiniGrid-' may be left out.
    settings: xminigrid's parameters, such as `max_steps` or `view_size`.
    rulesets: the levels. The plain 'MiniGrid-...' tasks have none.
    tile_pixels: if given, the view is an image whose tiles are this many pixels wide.
    seed: picks the level when it is used as an ordinary environment.
  """

  has_exact_returns = False

  name: str = 'R1-9x9'
  settings: Mapping[str, Any] = dataclasses.field(default_factory=dict)
  rulesets: Rulesets = dataclasses.field(default_factory=Rulesets)
  tile_pixels: Count | None = None
  seed: Index = 0

  def __post_init__(self) -> None:
    if not self._has_rulesets:
      return
    environment, params = self._made
    grid = run_once(lambda: environment.reset(params, jax.random.key(0)).state.grid)
    free = np.sum(grid[..., 0] == _FLOOR)
    objects = self.rulesets.training.init_tiles.shape[1]
    if objects >= free:
      raise UsageError(
        f'xland:{self.name} has {free} free cells, and these rulesets place up to '
        f'{objects} objects beside the agent. Choose a larger grid.'
      )

  @property
  def max_episode_steps(self) -> int:
    return self._made[1].max_steps

  def observation_spec(self) -> Tree:
    size = self._made[1].view_size
    view = specs.BoundedArray((size, size, 2), np.int8, 0, [_TILES - 1, _COLOURS - 1])
    if self.tile_pixels:
      view = specs.Array((size * self.tile_pixels,) * 2 + (3,), np.uint8)
    return {'view': view, 'direction': specs.DiscreteArray(4)}

  def action_spec(self) -> specs.BoundedArray:
    environment, params = self._made
    return specs.DiscreteArray(environment.num_actions(params))

  def draw_level(self, key: Key) -> Tree:
    if not self._has_rulesets:
      return ()
    training = self.rulesets.training
    index = jax.random.randint(key, (), 0, len(training.goal))
    return jax.tree.map(lambda x: jnp.asarray(x)[index], training)

  def held_out_levels(self, count: int) -> Tree:
    """Each of them once, before any comes again."""
    if not self._has_rulesets:
      return ()
    held_out = self.rulesets.held_out
    return jax.tree.map(lambda x: x[np.arange(count) % len(held_out.goal)], held_out)

  def at_level(self, level: Tree) -> '_Level':
    environment, params = self._made
    if self._has_rulesets:
      from xminigrid.types import RuleSet

      params = params.replace(ruleset=RuleSet(*map(jnp.asarray, level)))
    return _Level(environment, params, self._pictures)

  def render(self, state: Tree) -> np.ndarray:
    return _Level(*self._made, None).render(state)

  @functools.cached_property
  def _made(self) -> tuple[Any, Any]:
    xminigrid = import_extra('xminigrid', 'xland')
    known = xminigrid.registered_environments()
    name, own_settings = _OWN_LAYOUTS.get(self.name, (self.name, {}))
    name = name if name in known else _PREFIX + name
    if name not in known:
      short = [each.removeprefix(_PREFIX) for each in known]
      hint = suggest(self.name.removeprefix(_PREFIX), short)
      raise UsageError(f'xminigrid has no environment {self.name!r}.{hint}')
    environment, params = xminigrid.make(name)
    sizes = [f.name for f in dataclasses.fields(params) if f.name not in _NOT_SETTINGS]
    check_keywords(f'xland:{self.name}', self.settings, sizes)
    settings = {
      key: check(f'The setting {key}', x, Count)
      if isinstance(getattr(params, key), int)
      else x
      for key, x in self.settings.items()
    }
    return environment, params.replace(**own_settings | settings)

  @property
  def _has_rulesets(self) -> bool:
    return hasattr(self._made[1], 'ruleset')

  @functools.cached_property
  def _pictures(self) -> np.ndarray | None:
    """[without and with the agent, tile, colour, pixels, pixels, 3].

    xminigrid's own wrapper would unpickle them from the user's home folder.
    """
    if not (pixels := self.tile_pixels):
      return None
    from xminigrid.rendering.rgb_render import render_tile

    def draw() -> caches.Arrays:
      shape = 2, _TILES, _COLOURS
      tiles = [
        render_tile((tile, colour), 0 if has_agent else None, tile_size=pixels)
        for has_agent, tile, colour in np.ndindex(shape)
      ]
      images = np.array(tiles).astype(np.uint8)
      return {'tiles': images.reshape(*shape, pixels, pixels, 3)}

    return caches.cached(f'xland-tiles-{pixels}', draw)['tiles']


class _Level(NamedTuple):
  """The state is xminigrid's time step, which holds its own key."""

  environment: Any
  params: Any
  pictures: np.ndarray | None

  def reset(self, key: Key) -> tuple[Tree, TimeStep]:
    now = self.environment.reset(self.params, key)
    return strongly_typed(now), restart(self._observe(now))

  def step(self, state: Tree, action: jax.Array, key: Key) -> tuple[Tree, TimeStep]:
    now = self.environment.step(self.params, state, action)
    return strongly_typed(now), transition(
      now.reward, self._observe(now), terminated=now.discount == 0, truncated=now.last()
    )

  def render(self, state: Tree) -> np.ndarray:
    return np.asarray(self.environment.render(self.params, state), np.uint8)

  def _observe(self, now: Any) -> Tree:
    view, size = now.observation.astype(jnp.int8), self.params.view_size
    if self.pictures is not None:
      has_agent = np.zeros((size, size), np.int8)
      has_agent[-1, size // 2] = 1
      tiles = jnp.asarray(self.pictures)[has_agent, view[..., 0], view[..., 1]]
      view = tiles.swapaxes(1, 2).reshape(size * tiles.shape[2], -1, 3)
    return {'view': view, 'direction': now.state.agent.direction.astype(jnp.int32)}
