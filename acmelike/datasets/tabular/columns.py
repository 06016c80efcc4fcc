"""Decides which of a table's columns has which role."""

import collections
import dataclasses
import fnmatch
import functools
import itertools
import re
from collections.abc import Sequence

from acmelike.datasets.layout import Layout
from acmelike.errors import UsageError, suggest
from acmelike.utils import limits

Roles = dict[str, list[str]]

_OBSERVED = ('obs', 'observation', 'observations', 'state', 'states', 'statefeature')
_NEXT = ('next{}', 'new{}', '{}next')
# Each may be one column, or the stem of several: obs_0, obs_1; obs_level, obs_flow.
_VECTORS = {
  'observation': _OBSERVED,
  'next_observation': tuple(form.format(stem) for form in _NEXT for stem in _OBSERVED),
  'action': ('action', 'actions', 'act', 'acts'),
}
_TIMES = 'time timestamp datetime'
_SCALARS = {
  'reward': 'reward rewards rew rews',
  'cost': 'cost costs infoscost infocost',
  'terminated': 'terminal terminals terminated terminateds termination terminations '
  'isterminal',
  'truncated': 'timeout timeouts truncated truncateds truncation truncations',
  'done': 'done dones',  # Ended, one way or the other.
  'last': 'episodeterminals',
  'first': 'episodestart episodestarts isfirst',
  'episode': 'episode episodeid episodeindex episodenumber epsid epid trajectory '
  'trajectoryid trajid',
  'step': 't step timestep stepid stepindex stepnumber transitionnumber',
  'time': _TIMES,
  'clock': _TIMES,  # A time that nothing asked for: only a check.
}
# Names that are looked at, but prove nothing by themselves.
_CLOCKS = re.compile(
  r'(elapsed|sim|simulation|unix|epoch|local|utc|log|sample|event|wall|run)?'
  r'(time|timestamp|datetime|date|ts|elapsed|seconds|minutes|zeit|zeitstempel|uhrzeit|'
  r'datum|temps|horodatage|heure|tiempo|fecha|hora|tempo|tijd|czas|время|时间|時間|時刻)'
  r'(s|secs?|seconds|ms|us|ns|min|minutes|h|hours|utc|local|unix|epoch)?|t(s|sec|ms|min)'
)
# These name a clock only if it holds Unix times: an epoch may be one of training.
_MOMENTS = re.compile(
  r'.* (at|on)|(.* )?(epoch|unix|posix|utc|when|clock|ts|date|\w*time|\w*stamp|logged|'
  r'recorded|created|received)( .*)?'
)
_ID = '(id|no|nr|num|number|name|index|idx|code|tag)'
_UNITS = re.compile(
  r'(tank|unit|machine|device|asset|plant|reactor|vessel|boiler|turbine|robot|vehicle|'
  r'building|site|station|patient|subject|env|environment|worker|agent|instance|serial|'
  rf'equipment|anlage|maschine|behälter|gerät|cuve|tanque|máquina){_ID}?'
)
_TIME_PARTS = re.compile(
  r'(year|month|week|weekday|day|hour|minute|second|shift|step|tick)s?(of\w+)?'
)
# About an action, or a later observation, rather than an element of one.
_NOT_ELEMENTS = re.compile(
  r'(log ?p|log ?probs?|probs?|probabilit\w+|logits|dist inputs|mask|space)( \d+)*'
  r'|(.* )?next'
)
_STEMS = {stem: role for role, stems in _VECTORS.items() for stem in stems}


@functools.lru_cache(maxsize=2**16)
def words(name: str) -> tuple[str, ...]:
  """'Next Obs[2] (m/s)' gives next, obs and 2."""
  name = re.sub(r'(?<=.)[(\[][^()\[\]\d][^()\[\]]*[)\]]\s*$', '', name[:1000])
  name = re.sub(r'(?<=[a-z])(?=[A-Z][a-z])', ' ', name)
  return tuple(re.findall(r'[^\W\d_]+|[0-9]+', name.lower()))


def key(name: str) -> str:
  """What is left of a name without case, punctuation and unit."""
  return re.sub(r'(?<![0-9]) | (?![0-9])', '', ' '.join(words(name))) or name


def _split(name: str) -> tuple[str, tuple[str, ...]] | None:
  """The longest known stem that a name begins with, and the words after it."""
  parts = words(name)
  for count in range(min(len(parts), 3), 0, -1):
    if (stem := ''.join(parts[:count])) in _STEMS:
      return stem, parts[count:]
  return None


def is_usual(name: str) -> bool:
  return any(key(name) in names.split() for names in _SCALARS.values())


def names_clock(name: str) -> bool:
  return bool(_CLOCKS.fullmatch(key(name)))


def names_moment(name: str) -> bool:
  return bool(_MOMENTS.fullmatch(' '.join(words(re.sub('At$', ' at', name)))))


def names_unit(name: str) -> bool:
  return bool(_UNITS.fullmatch(_own_key(name.rpartition('/')[2])))


def _own_key(name: str) -> str:
  """'obs_machine' gives machine."""
  split = _split(name)
  return ''.join(split[1]) if split and split[0] in _OBSERVED else key(name)


def names_id(name: str) -> bool:
  return words(name)[-1:] == ('id',)


def names_time_part(name: str) -> bool:
  return bool(_TIME_PARTS.fullmatch(_own_key(name))) or names_clock(name)


def date_parts(names: Sequence[str]) -> list[str]:
  """The columns of the year, month and day, and of as many finer parts as there are."""
  own = {_own_key(name): name for name in names}
  parts = ('year', 'month', 'day', 'hour', 'minute', 'second')
  found = [own[part] for part in itertools.takewhile(own.__contains__, parts)]
  return found if len(found) >= 3 else []


def is_expected(name: str, layout: Layout) -> bool:
  """Whether a cell looks like the name of a column that will be used."""
  if _split(name) or is_usual(name):
    return True
  roles = ('observation', 'action', 'reward', 'episode', 'time', 'unit')
  return any(
    key(name) == key(given) or ('*' in given and _fits(name, given))
    for role in roles
    for given in _listed(vars(layout)[role]) or ()
  )


def _listed(names: object) -> Sequence[str] | None:
  return [names] if isinstance(names, str) else names if type(names) is tuple else None


def _fits(name: str, pattern: str) -> bool:
  name, pattern = (
    re.sub(r'(?:[^\w*]|_)+', ' ', x.strip().lower()) for x in (name, pattern)
  )
  return any(fnmatch.fnmatchcase(x, pattern) for x in (name, name.strip()))


class Columns:
  """The names in one file."""

  def __init__(self, names: Sequence[str], file: str):
    self.names = names
    self._file = file
    self._by_key = collections.defaultdict(list)
    for name in names:
      self._by_key[key(name)].append(name)

  def get(self, name: str) -> str | None:
    """The file's own spelling of a name, if it has such a column."""
    matches = self._by_key.get(key(name), [])
    matches = [match for match in matches if match.strip() == name.strip()] or matches
    if len(matches) > 1:
      raise UsageError(
        f'{self._file}: the columns {limits.some(matches)} could each be {name!r}. '
        'Rename all but one.'
      )
    return matches[0] if matches else None

  def find(self, name: str, role: str) -> str:
    if (found := self.get(name)) is None:
      raise UsageError(
        f'{self._file} has no column {name!r}, which Layout.{role} names.'
        f'{suggest(name, self.names)} It has {limits.some(self.names, 30)}.'
      )
    return found

  def roles(self, layout: Layout) -> Roles:
    """Every role but a reward or cost that the layout computes or names."""
    roles: Roles = {}
    for role in (*_VECTORS, *_SCALARS, 'unit'):
      given = vars(layout).get(role)
      if given is not None and role not in ('reward', 'cost'):
        roles[role] = self._given(_listed(given) or (), role)
    # A unit's id may be observed as well.
    taken = {name for role in roles.keys() - {'unit'} for name in roles[role]}
    for role in ('observation', 'action'):
      if role not in roles:
        roles[role] = list(self._vector(role, taken).values())
      if not roles[role]:
        raise self.lacks(role, "['first column', 'second column']")
    for role in _SCALARS:
      if role not in roles and _is_sought(role, layout):
        roles[role] = self._scalar(role, taken)
    if 'next_observation' not in roles:
      roles['next_observation'] = self._next_observation(roles['observation'], layout)
    if layout.max_time_gap and not roles['time']:
      raise self.lacks('time', "'its name'")
    return {role: names for role, names in roles.items() if names}

  def lacks(self, role: str, example: str) -> UsageError:
    return UsageError(
      f'{self._file}: no column is recognised as the {role}. It has '
      f'{limits.some(self.names, 30) or "none"}. Bind Layout.{role} = {example}.'
    )

  def _given(self, names: Sequence[str], role: str) -> list[str]:
    found = []
    for name in names:
      is_pattern = '*' in name and name not in self.names
      matches = [n for n in self.names if _fits(n, name)] if is_pattern else [name]
      if is_pattern and not matches:
        raise UsageError(
          f'{self._file}: no column matches {name!r}, of Layout.{role}. It has '
          f'{limits.some(self.names, 30)}.'
        )
      found += [self.find(match, role) for match in matches]
    return found

  def _scalar(self, role: str, taken: set[str]) -> list[str]:
    keys = _SCALARS[role].split()
    found = [n for k in keys for n in self._by_key.get(k, ()) if n not in taken]
    if role in ('step', 'clock'):  # It is only a check, so any will do.
      return found[-1:]
    if len(found) > 1:
      role = {'done': 'terminated', 'last': 'truncated'}.get(role, role)
      raise self._ambiguous(role, found)
    return found

  def _vector(self, role: str, taken: set[str]) -> dict[tuple[str, ...], str]:
    """The columns in order, by the words after their stem."""
    groups = collections.defaultdict(list)
    for name in self.names:
      split = _split(name)
      if split and _STEMS[split[0]] == role and name not in taken:
        stem, rest = split
        if all(word.isdigit() for word in rest):
          groups[stem, len(rest)].append((rest, name))
        elif not _NOT_ELEMENTS.fullmatch(' '.join(rest)):
          groups[stem, -1].append((rest, name))
    # Beside 'action', a column such as 'action_name' is a remark.
    has_plain = any(count == 0 for _, count in groups)
    found = [k for k in groups if k[1] >= 0 or not has_plain]
    members = [member for k in found for member in groups[k]]
    if len(found) > 1 or len(dict(members)) < len(members):
      names = [groups[k][0][1] for k in found] if len(found) > 1 else _repeated(members)
      raise self._ambiguous(role, names)
    if found and found[0][1] > 0:
      members.sort(key=lambda member: tuple(map(int, member[0])))
    return dict(members)

  def _next_observation(self, seen: Sequence[str], layout: Layout) -> list[str]:
    """The next observation's column for each of the observation's."""
    usual = self._vector('next_observation', set(seen))
    found = []
    for name in seen:
      options = [self.get(form.format(key(name))) for form in ('next {}', '{} next')]
      split = _split(name)
      if split and _STEMS[split[0]] == 'observation':
        options.append(usual.get(split[1]))
      found.append(next(filter(None, options), None))
    if (any(found) or (usual and layout.observation is None)) and not all(found):
      raise UsageError(
        f'{self._file}: the next observation has no column to match '
        f'{seen[found.index(None)]!r}. Bind Layout.next_observation to its columns, '
        'or to [] for none.'
      )
    return list(filter(None, found))

  def _ambiguous(self, role: str, names: Sequence[str]) -> UsageError:
    can_bind = role in {field.name for field in dataclasses.fields(Layout)}
    fix = f'Bind Layout.{role} to say which, or rename' if can_bind else 'Rename'
    return UsageError(
      f'{self._file}: the columns {limits.some(names)} are ambiguous: each could be '
      f'the {role.replace("_", " ")}. {fix} the others.'
    )


def _repeated(members: Sequence[tuple[tuple[str, ...], str]]) -> list[str]:
  counts = collections.Counter(rest for rest, _ in members)
  return [name for rest, name in members if counts[rest] > 1]


def _is_sought(role: str, layout: Layout) -> bool:
  if role in ('reward', 'cost'):
    return vars(layout)[role] is None
  if role == 'time':  # Unless gaps matter, its format should not have to be known.
    return layout.max_time_gap is not None
  if role in ('step', 'clock'):
    return layout.time is None and layout.max_time_gap is None
  return role != 'done' or layout.terminated != ()
