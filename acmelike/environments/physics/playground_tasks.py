"""'playground:…': the tasks of MuJoCo Playground."""

from collections.abc import Iterator, Mapping
from typing import Any

from acmelike.components import Count, check
from acmelike.environments.checks import check_keywords
from acmelike.environments.physics.adapter import PhysicsTask
from acmelike.environments.physics.mjcf import read_data
from acmelike.errors import UsageError, import_extra, suggest

_DOWNLOAD = (
  'python -c "from mujoco_playground._src import mjx_env; '
  'mjx_env.ensure_menagerie_exists()"'
)


def make_playground_task(
  name: str, kwargs: Mapping[str, Any], time_limit: int | None
) -> PhysicsTask:
  """`kwargs` change its configuration, with dots in their names where that nests."""
  playground, label = (
    import_extra('mujoco_playground', 'playground'),
    f'playground:{name}',
  )
  suites = playground.dm_control_suite, playground.locomotion, playground.manipulation
  homes = {each: suite for suite in suites for each in suite.ALL_ENVS}
  if name not in homes:
    hint = suggest(name, homes) or f' It has {", ".join(homes)}.'
    raise UsageError(f'Playground has no task {name!r}.{hint}')
  config = homes[name].get_default_config(name)
  changes = dict(_flattened(kwargs))
  check_keywords(label, changes, dict(_flattened(config.to_dict())))
  if changes.get('impl', 'jax') != 'jax' or changes.get('vision'):
    raise UsageError(
      f"{label} runs on MJX's JAX implementation. Warp, which `vision` needs too, "
      'keeps one state for all environments, so they cannot be reset one by one.'
    )
  changes |= {'impl': 'jax'} if 'impl' in config else {}
  changes |= {'episode_length': time_limit} if time_limit else {}  # Some observe it.
  try:
    config.update_from_flattened_dict(changes)
  except (TypeError, ValueError) as error:
    raise UsageError(f'{label} cannot be made with {dict(kwargs)}: {error}') from None
  length = check(f"{label}'s episode_length", config.episode_length, Count)
  repeat = check(f"{label}'s action_repeat", config.get('action_repeat', 1), Count)
  if homes[name] is not playground.dm_control_suite:
    _require_menagerie(label)
  try:
    task = homes[name].load(name, config)
    return PhysicsTask(label, task, task.mj_model, _read, length, repeat)
  except (TypeError, NotImplementedError) as error:
    raise UsageError(
      f"{label}'s own code does not run on these versions of JAX and MJX: {error}"
    ) from error


def _require_menagerie(label: str) -> None:
  """Or Playground would clone it, unasked."""
  folder = import_extra('mujoco_playground._src.mjx_env', 'playground').MENAGERIE_PATH
  if not folder.exists():
    raise UsageError(
      f'{label} needs the robots of MuJoCo Menagerie, which are not in {folder}. '
      'Link a copy there, or have Playground download them from GitHub, with git:\n'
      f'  {_DOWNLOAD}'
    )


def _flattened(tree: Mapping[str, Any], prefix: str = '') -> Iterator[tuple[str, Any]]:
  for name, value in tree.items():
    if isinstance(value, Mapping):
      yield from _flattened(value, f'{prefix}{name}.')
    else:
      yield f'{prefix}{name}', value


def _read(state: Any) -> dict[str, Any]:
  return read_data(state.data)
