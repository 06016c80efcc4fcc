"""What a dataset holds, as JSON and in words."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from acmelike.datasets.episodes import Episodes

_SHOWN_ELEMENTS = 8


def describe(episodes: Episodes, cost_limit: Any = None) -> dict[str, Any]:
  """Strict JSON. `transitions` counts stored steps; `reward_sum` is over them."""
  actions, costs = episodes.actions, episodes.costs
  bounds = episodes.action_bounds
  return {
    'dataset': episodes.origin,
    'format': episodes.format,
    'environment': episodes.environment,
    'transitions': len(episodes.rewards),
    'episodes': len(episodes.lengths),
    'terminated': int(episodes.terminated.sum()),
    'truncated': int((~episodes.terminated).sum()),
    'without_final_observation': int((~episodes.has_final_observation).sum()),
    'episode_length': _statistics(episodes.lengths),
    'observations': _leaves(episodes.observations, 'observation'),
    'observation_columns': list(episodes.observation_columns),
    'actions': {
      **_array(actions),
      'discrete': actions.dtype.kind == 'i',
      'columns': list(episodes.action_columns),
      'min': _numbers(actions.min(axis=0)),
      'max': _numbers(actions.max(axis=0)),
      'bounds': None if bounds is None else [_numbers(bound) for bound in bounds],
    },
    'reward_sum': _number(episodes.rewards.sum()),
    'return': _statistics(episodes.returns),
    'cost_sum': _of_each(costs, lambda x: _number(x.sum())),
    'cost': _of_each(episodes.total_costs, _statistics),
    'within_limit': None if cost_limit is None else _within(episodes, cost_limit),
    'guesses': list(episodes.guesses),
    'dropped': {reason: int(rows) for reason, rows in episodes.dropped.items()},
  }


def describe_in_words(description: Mapping[str, Any]) -> dict[str, str]:
  """From a label to its text, which may have several lines."""
  d, actions = description, description['actions']
  words = {
    'dataset': d['dataset'],
    'format': d['format'],
    'environment': d['environment'] or 'none named',
    'transitions': f'{d["transitions"]:,}',
    'episodes': (
      f'{d["episodes"]:,}: {d["terminated"]:,} terminated, {d["truncated"]:,} truncated'
    ),
    'episode length': _spread(d['episode_length']),
    'observations': '\n'.join(
      f'{name.partition("/")[2]}: {_type(leaf)}' if '/' in name else _type(leaf)
      for name, leaf in d['observations'].items()
    ),
    'actions': (
      f'{"discrete" if actions["discrete"] else "continuous"}, {_type(actions)}, '
      + _range(actions['min'], actions['max'])
    ),
    **columns_in_words(d['observation_columns'], actions['columns']),
    'reward sum': _show(d['reward_sum'], ',.3f'),
    'return': _spread(d['return']),
  }
  if isinstance(d['cost_sum'], Mapping):
    for name, total in d['cost_sum'].items():
      words[f'cost sum: {name}'] = _show(total, ',.3f')
      words[f'episode cost: {name}'] = _spread(d['cost'][name])
  elif d['cost_sum'] is not None:
    words['cost sum'] = _show(d['cost_sum'], ',.3f')
    words['episode cost'] = _spread(d['cost'])
  if within := d['within_limit']:
    words |= _within_in_words(within)
  if unknown := d['without_final_observation']:
    words['final observation'] = f'not stored for {unknown:,} of the episodes'
  words['guessed'] = '\n'.join(d['guesses']) or 'nothing'
  dropped = [
    f'{rows:,} {"row" if rows == 1 else "rows"}: {reason}'
    for reason, rows in d['dropped'].items()
  ]
  words['dropped'] = '\n'.join(dropped) or 'nothing'
  return words


def columns_in_words(seen: Sequence[str], actions: Sequence[str]) -> dict[str, str]:
  """A policy's inputs and outputs, in order, where they were gathered from columns."""
  columns = {'observation columns': seen, 'action columns': dict.fromkeys(actions)}
  if all(len(names) < 2 for names in columns.values()):
    return {}
  return {label: ', '.join(map(repr, names)) for label, names in columns.items()}


def _number(value: Any) -> Any:
  return value.item() if np.isfinite(value) else None


def _of_each(costs: Any, measure: Callable[[np.ndarray], Any]) -> Any:
  if isinstance(costs, Mapping):
    return {name: measure(x) for name, x in costs.items()}
  return None if costs is None else measure(costs)


def _within(episodes: Episodes, limit: Any) -> dict[str, Any]:
  """The episodes that hold the whole limit, and under 'each' those for each name."""
  chosen = episodes.are_within(limit)
  found = {
    'cost_limit': limit,
    'episodes': int(chosen.sum()),
    'share': float(chosen.mean()),
    'return': _number(episodes.returns[chosen].mean()) if chosen.any() else None,
  }
  if isinstance(limit, Mapping):
    found['each'] = {
      name: _within(dataclasses.replace(episodes, costs=costs), limit[name])
      for name, costs in episodes.costs.items()
    }
  return found


def _within_in_words(within: Mapping[str, Any]) -> dict[str, str]:
  def text(found: Mapping[str, Any]) -> str:
    if not (count := found['episodes']):
      return 'no episode'
    return (
      f'{count:,} {"episode" if count == 1 else "episodes"} '
      f'({100 * found["share"]:.4g}%), of mean return {_show(found["return"])}'
    )

  if 'each' not in within:
    return {f'cost within {within["cost_limit"]:g}': text(within)}
  each = within['each'].items()
  words = {f'{name} within {x["cost_limit"]:g}': text(x) for name, x in each}
  return words | {'within all limits': text(within)}


def _numbers(values: np.ndarray) -> list[Any]:
  return [_number(value) for value in np.ravel(values)]


def _statistics(values: np.ndarray) -> dict[str, Any]:
  kinds = ('mean', 'std', 'min', 'median', 'max')
  return {kind: _number(getattr(np, kind)(values)) for kind in kinds}


def _array(array: np.ndarray) -> dict[str, Any]:
  return {'shape': list(array.shape[1:]), 'dtype': str(array.dtype)}


def _leaves(tree: Any, name: str) -> dict[str, Any]:
  if isinstance(tree, np.ndarray):
    return {name: _array(tree)}
  leaves = {}
  for key, child in tree.items() if isinstance(tree, Mapping) else enumerate(tree):
    leaves.update(_leaves(child, f'{name}/{key}'))
  return leaves


def _type(array: Mapping[str, Any]) -> str:
  return f'{array["dtype"]}{array["shape"] or ""}'


def _show(value: float | None, style: str = ',.6g') -> str:
  return 'too large' if value is None else format(value, style)


def _spread(statistics: Mapping[str, Any]) -> str:
  mean, std, low, high = (_show(statistics[k]) for k in ('mean', 'std', 'min', 'max'))
  return f'mean {mean}, std {std}, from {low} to {high}'


def _range(low: list[float], high: list[float]) -> str:
  if not 1 < len(low) <= _SHOWN_ELEMENTS:
    return f'from {min(low):.4g} to {max(high):.4g}'
  low_text, high_text = (', '.join(f'{x:.4g}' for x in end) for end in (low, high))
  return f'from [{low_text}] to [{high_text}]'
