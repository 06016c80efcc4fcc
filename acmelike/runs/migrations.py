"""Brings what an earlier format stored up to the present one, as it is read.

Each file carries its own format, and none is rewritten until its run trains on. A
new format appends one `_Migration`, which knows only the format before its own.
"""

import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from acmelike.utils.pixels import are_pixels

Arrays = dict[str, np.ndarray]
Json = dict[str, Any]
Shapes = Mapping[str, Any]  # Of what today's code needs, by the arrays' names.

_HEADER = re.compile(r'# The operative configuration \(format (\d+)\)')


class _Migration(NamedTuple):
  """From one format to the next. Each function may change what it is given."""

  config: Callable[[str], str]
  record: Callable[[Json, str], Json]
  notes: Callable[[Json], Json]
  policy: Callable[[Arrays, Shapes], Arrays]
  state: Callable[[Arrays, Shapes], Arrays]


def config_header() -> str:
  return f'# The operative configuration (format {FORMAT_VERSION}).\n\n'


def upgrade_config(text: str) -> str:
  """A run's config.gin. Any other gin file is returned as it is."""
  header = _HEADER.match(text)
  for migration in _since(int(header[1])) if header else ():
    text = migration.config(text)
  return text


def upgrade_record(record: Json, config: str) -> Json:
  """The content of run.json, given that of config.gin as it is stored."""
  for migration in _since(record['format_version']):
    record = migration.record(record, config)
  return record


def upgrade_policy(arrays: Arrays, version: int, wanted: Shapes) -> Arrays:
  """The parameters of a policy, a model or a rule."""
  for migration in _since(version):
    arrays = migration.policy(arrays, wanted)
  return arrays


def upgrade_state(arrays: Arrays, version: int, wanted: Shapes) -> Arrays:
  """The loop's state in a checkpoint."""
  for migration in _since(version):
    arrays = migration.state(arrays, wanted)
  # Steps have this flag only while restarts are allowed, which a resume may change.
  flag = '/episode/dropped'
  blank = {k: np.zeros(x.shape, bool) for k, x in wanted.items() if k.endswith(flag)}
  return blank | {
    k: x for k, x in arrays.items() if k in wanted or not k.endswith(flag)
  }


def policies_of_format_1(content: Json) -> Json:
  """What policies.json would hold, given the summary or a checkpoint's manifest."""
  facts = content.get('notes', content)
  counts = {name: facts[name] for name in ('steps', 'updates') if name in facts}
  return {
    'policy': counts,
    'safe_policy': upgrade_notes(facts, 1).get('safe_policy'),
    'best_validation_policy': facts.get('best_validation_policy'),
  }


def upgrade_notes(notes: Json, version: int) -> Json:
  """A checkpoint's notes, or summary.json, which repeats some of them."""
  for migration in _since(version):
    notes = migration.notes(notes)
  return notes


def _since(version: int) -> tuple[_Migration, ...]:
  return _MIGRATIONS[max(int(version), 1) - 1 :]


def _rebind(text: str, name: str, old: str, new: str) -> str:
  """Replaces the value `old` of a binding, in every scope."""
  binding = rf'^((?:[\w/]+/)?{re.escape(name)} =[\s\\]*){re.escape(old)}$'
  return re.sub(binding, lambda found: found[1] + new, text, flags=re.MULTILINE)


def _config_to_2(text: str) -> str:
  text = re.sub(r'(?m)^(\S*/)?Phase\.(agent|model) = None\n', '', text)
  for role, builder in (('agent', 'RuleBuilder'), ('model', 'ModelBuilder')):
    both = rf'\1Phase.builder = @{builder}()\n\1{builder}.{role} ='
    text = re.sub(rf'(?m)^((?:\S*/)?)Phase\.{role} =', both, text)
  if not re.search(r'(?m)^DATASET =', text):  # As the online recipes had it.
    both = r'Evaluator.episodes = None\nEvaluator.pure_episodes = 100'
    text = re.sub(r'(?m)^Evaluator.episodes = 100$', both, text)
  # These had units, of which a run kept no record.
  for name, gain in (('proportional', 1.5), ('integral', 0.1), ('derivative', 1.0)):
    binding = rf'(?m)^((?:\S*/)?PIDMultiplier\.{name}_gain =)[\s\\]*\S+$'
    text = re.sub(binding, rf'\1 {gain}', text)
  text = _rebind(text, 'multiplier/adam.b2', '0.999', '0.9')
  return _rebind(text, 'DQNLearner.huber_delta', '1.0', 'None')


def _record_to_2(record: Json, config: str) -> Json:
  if spec := record.get('spec'):
    repeat = _count(config, 'make_environment.action_repeat')
    repeat *= _count(config, 'ActionRepeat.repeats')
    spec['actuation'] = {'repeat': repeat, 'native': None}
    _pin_images(spec['observations'])
  return record


def _notes_to_2(notes: Json) -> Json:
  # That bound did not allow for rare costs. Without it, a policy is unconfirmed.
  if safe := notes.get('safe_policy'):
    del safe['confidence']
    safe['cost_error'] = (safe.pop('cost_bound') - safe['cost']) / 2
  return notes


def _count(config: str, name: str) -> int:
  """The number that a binding has, itself or by a macro; or else 1."""
  binding = rf'^(?:[\w/.]+[/.])?{re.escape(name)} =[\s\\]*(%[\w/.]+|[\d.]+)$'
  values = re.findall(binding, config, flags=re.MULTILINE)
  counts = (_count(config, x[1:]) if x[0] == '%' else int(float(x)) for x in values)
  return max(counts, default=1)


def _pin_images(spec: Json) -> None:
  """Format 1's images were uint8 in 2 or 3 axes, scaled by the highest bound."""
  for _, part in spec.get('items', ()):
    _pin_images(part)
  if spec['kind'] != 'array' or len(spec['shape']) < 2:
    return
  shape, bounds = spec['shape'], spec.get('bounds')
  if spec['dtype'] != 'uint8':
    if bounds and are_pixels(shape, *map(np.float64, bounds)):
      spec['name'] = 'flat'
  elif len(shape) > 3:
    spec['name'] = 'flat'
  elif bounds:
    spec['bounds'] = [0, int(np.max(bounds[1]))]


def _open_ranges(arrays: Arrays, wanted: Shapes) -> Arrays:
  """Format 1 held no observation to a range, and added 1e-8 to its variance."""
  for name in wanted:
    stem = name.removesuffix('low')
    if stem.endswith('statistics/') and f'{stem}variance' in arrays:
      largest = np.full_like(arrays[f'{stem}variance'], np.finfo(np.float32).max)
      arrays[f'{stem}low'], arrays[f'{stem}high'] = -largest, largest
      arrays[f'{stem}variance'] = arrays[f'{stem}variance'] + np.float32(1e-8)
  return arrays


def _policy_to_2(arrays: Arrays, wanted: Shapes) -> Arrays:
  return _open_ranges(arrays, wanted)


def _state_to_2(arrays: Arrays, wanted: Shapes) -> Arrays:
  arrays = {k.replace('rollout/copies/', 'rollout/envs/'): x for k, x in arrays.items()}
  arrays = {re.sub(r'/margin$', '/feedback/margin', k): x for k, x in arrays.items()}
  added = {
    # Its critic has learned in the rewards' own unit, which this count keeps.
    'reward_scale/mean_square': 1.0,
    'reward_scale/num_samples': 1e30,
    **dict.fromkeys(('episode_length', 'boost'), 1.0),
    'cosines': 0.0,
    **dict.fromkeys(('episode_cost', 'reach', 'variances', 'multiplier/excess'), 0.0),
    **{
      f'constraints/{x}': 0.0
      for x in ('mean', 'variance', 'peak', 'threshold', 'batches')
    },
  }
  for name, array in list(arrays.items()):
    if re.search(r'/multiplier/(excess|costs)$', name):  # In the cost's own unit.
      array = np.zeros_like(array)
    elif re.search(r'/multiplier/(value|integral)$', name):
      array = np.log1p(np.minimum(array, 20, dtype=np.float32))
    if name in wanted and re.search(r'/(multiplier/.*|margin)$', name):
      arrays[name] = np.asarray(array)[None]  # There is now one for each cost.
  for name in wanted.keys() - arrays.keys():
    for end, value in added.items():
      if name.endswith(f'/{end}'):
        arrays[name] = np.full(wanted[name].shape, value, np.float32)
  return _open_ranges(arrays, wanted)


_MIGRATIONS = (
  _Migration(_config_to_2, _record_to_2, _notes_to_2, _policy_to_2, _state_to_2),
)
FORMAT_VERSION = len(_MIGRATIONS) + 1  # Of a run directory and everything in it.
