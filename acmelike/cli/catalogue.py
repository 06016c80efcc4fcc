"""What `acmelike list` shows."""

import dataclasses
import inspect
import textwrap
from collections.abc import Iterator
from typing import Any

from acmelike.cli.wording import table
from acmelike.components import as_gin
from acmelike.config import recipe_files
from acmelike.errors import UsageError, suggest

_FAMILIES = {
  'grid:small': 'Families of grid worlds: also tiny, medium, mazes and more.',
  'chain:short': 'Families of delayed chains: also long, long_noisy and more.',
  'gymnasium:Hopper-v5': 'Any Gymnasium id, or gymnasium:my_module:MyEnv-v0.',
  'velocity:Hopper-v5': 'One of six MuJoCo robots, with a cost for speeding.',
  'safety:SafetyPointGoal1-v0': 'Any task of Safety-Gymnasium; see install-safety.',
  'd4rl:antmaze-umaze': "A D4RL task, with D4RL's observations and rewards.",
  'dm_control:cheetah-run': 'Any task of the DeepMind Control Suite.',
  'envpool:Hopper-v5': 'Any EnvPool task.',
  'xland:R1-9x9': 'Any layout of XLand-MiniGrid, or a MiniGrid task.',
  'gymnax:Breakout-MinAtar': 'Any gymnax task.',
  'brax:ant': 'Any Brax task.',
  'playground:CheetahRun': 'Any task of MuJoCo Playground.',
  '@MJXTask()': 'Your own MuJoCo model, on MJX.',
}


def describe(what: str | None) -> str:
  sections = {
    'recipes': _recipes,
    'environments': _environments,
    'components': _components,
  }
  if what is None:
    return '\n\n'.join(section() for section in sections.values())
  if what in sections:
    return sections[what]()
  recipes = recipe_files.shipped()
  for name in (what, f'gin/{what}', f'gin/{what}.gin'):
    if name in recipes:
      return recipe_files.read(recipes[name]).rstrip()
  if what not in (known := configurables()):
    hint = suggest(what, [*sections, *recipes, *known]) or ' See `acmelike list`.'
    raise UsageError(f'There is no recipe or component {what!r}.{hint}')
  lines = [f'{what}.{binding}' for binding in _bindings(known[what], ' = ')]
  return '\n'.join([inspect.getdoc(known[what]) or what, '', *lines]).rstrip()


def configurables() -> dict[str, Any]:
  """Every shipped class and function that gin knows, by its name there."""
  import acmelike.experiment  # noqa: F401 (It imports all of them.)
  from acmelike.config import state

  homes = ('acmelike.', 'jax.nn.', 'optax.')
  entries = sorted(state.registry().items())
  return {
    entry.name: entry.wrapped
    for selector, entry in entries
    if selector.startswith(homes) and not selector.startswith('acmelike.testing.')
  }


def _recipes() -> str:
  titles = {
    name: recipe_files.read(path).splitlines()[0].lstrip('# ')
    for name, path in recipe_files.shipped().items()
  }
  recipes = {name: title for name, title in titles.items() if name.count('/') == 1}
  overlays = {name: title for name, title in titles.items() if '/with/' in name}
  return (
    f'Recipes (--gin_files)\n{table(recipes, "  ")}\n\n'
    f'Overlays, to give after a recipe\n{table(overlays, "  ")}'
  )


def _environments() -> str:
  from acmelike.environments.registry import BUILT_IN

  lines = {name: (cls.__doc__ or '').splitlines()[0] for name, cls in BUILT_IN.items()}
  return f'Environments (ENV)\n{table(lines | _FAMILIES, "  ")}'


def _components() -> str:
  lines = {}
  for name, function in configurables().items():
    if function.__module__.startswith('acmelike.'):
      # Lines break between bindings, and not within one.
      words = [x.replace(' ', '\0') for x in _bindings(function, '=')]
      text = textwrap.fill(', '.join(words), 72, break_long_words=False)
      lines[name] = text.replace('\0', ' ')
  return (
    'Components, with their bindings and the defaults, which recipes may change. What\n'
    'has no default must be bound, or is passed by the phase. `acmelike list NAME`\n'
    f'explains one.\n{table(lines, "  ")}'
  )


def _bindings(function: Any, equals: str) -> Iterator[str]:
  fields = dataclasses.fields(function) if dataclasses.is_dataclass(function) else ()
  factories: Any = {field.name: field.default_factory for field in fields}
  for name, parameter in inspect.signature(function).parameters.items():
    make = factories.get(name, dataclasses.MISSING)
    if make is not dataclasses.MISSING:
      is_class = inspect.isclass(make) and dataclasses.is_dataclass(make)
      yield name + equals + (f'@{make.__name__}()' if is_class else as_gin(make()))
    elif parameter.default is not parameter.empty:
      yield name + equals + as_gin(parameter.default)
    else:
      yield name
