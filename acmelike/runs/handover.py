"""Which of a run's policies a user gets, and what was measured of it."""

import math
import warnings
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import jax

from acmelike.core import costs
from acmelike.core.costs import Limits
from acmelike.errors import UsageError
from acmelike.runs import files, migrations
from acmelike.runs.run_directory import (
  BEST_VALIDATION_POLICY,
  SAFE_POLICY,
  UNCONFIRMED_POLICY,
  RunDirectory,
)

LAST_POLICY = 'policy'


class Choice(NamedTuple):
  """One of a run's policies.

  Attributes:
    name: of its file, without the suffix.
    measured: its 'steps' and 'updates'; and if it was evaluated, its 'return' and
      'cost' over so many 'episodes'. Empty if the run did not record even the first.
    safety: under a cost limit, 'confirmed', 'unconfirmed', 'over the limit' or
      'unmeasured'.
    largest_cost: of any episode that the run has seen.
  """

  name: str
  measured: dict[str, Any]
  safety: str | None
  largest_cost: Any

  def description(self) -> dict[str, Any]:
    return {'policy': self.name, 'safety': self.safety, 'measured': self.measured}


def choose(
  run: RunDirectory,
  safe: bool | None = False,
  best_validation: bool = False,
  limits: Limits | None = None,
  is_constrained: bool = False,
  has_environment: bool = True,
) -> Choice:
  """The arguments are `load_policy`'s. A run that only reports against its `limits` is
  not constrained."""
  if safe and best_validation:
    raise UsageError('Ask for the safe policy or the best-validation one, not both.')
  if run.model.exists() and not run.policy.exists():
    raise UsageError(f'{run.path} has trained only a trajectory model, and no policy.')
  policies = read_records(run)
  if best_validation:
    name = BEST_VALIDATION_POLICY
    if not run.kept[name].exists():
      raise UsageError(
        f'{run.path} has no best-validation policy: it has scored no held-out episodes.'
      )
  elif safe:
    name = SAFE_POLICY
    if not run.kept[name].exists():
      raise UsageError(
        f'{run.path} has no safe policy: none of its policies was shown to hold a cost '
        f'limit.{_costs_in_words(run)}'
      )
  elif is_constrained and limits and not has_environment:
    return _estimated(run, policies, limits, is_default=safe is None)
  elif safe is None and is_constrained and limits:
    name = _best_within(run, policies, limits)
  else:
    name = LAST_POLICY
  measured = _last(run, policies) if name == LAST_POLICY else policies.get(name) or {}
  largest = policies.get('largest_cost', 0.0)
  choice = Choice(name, measured, safety(measured, limits), largest)
  _check_training_ended(run, choice, is_default=safe is None)
  if limits and safe is not False and is_constrained and choice.safety == 'unconfirmed':
    warnings.warn(
      f'The policy of {run.path} is unconfirmed: it measured a cost of '
      f'{costs.in_words(measured["cost"])} over {measured["episodes"]:,} episodes, but '
      f'was not shown to hold {limits.in_words()}.{_dropped_in_words(measured)}',
      stacklevel=1,
    )
  elif name == SAFE_POLICY and measured.get('updates') == 0:
    warnings.warn(
      f'The only policy of {run.path} that was shown to hold the limit is its first, '
      'untrained one. Train for more STEPS, or test on more episodes.',
      stacklevel=1,
    )
  return choice


def safety(measured: dict[str, Any], limits: Limits | None) -> str | None:
  if limits is None:
    return None
  if limits.statistic not in measured:
    return 'unmeasured'
  if limits.are_held(measured, '_bound'):
    return 'confirmed'
  return 'unconfirmed' if limits.are_held(measured) else 'over the limit'


def unmet_in_words(rows: Iterable[Mapping[str, Any]], limits: Limits) -> str:
  """Which of several limits no evaluation held, and which conflict."""
  allowed = limits.allowed()
  names = {k: f'eval/{limits.statistic}{k}' for k in allowed}
  held = [
    {k for k, name in names.items() if row[name] <= allowed[k]}
    for row in rows
    if row.keys() >= set(names.values())
  ]
  if len(allowed) < 2 or not held or set(allowed) in held:
    return ''
  over = ' and '.join(repr(k[1:]) for k in allowed if k not in held[-1])
  every = ' and '.join(repr(k[1:]) for k in allowed)
  return (
    f' The limits on {every} were never met together: {over} stayed over. Either they '
    'contradict each other, or the run was too short.'
  )


def estimated_safety(estimates: Mapping[str, Any], limits: Limits) -> str:
  """By a row of estimates from logs, which never confirm a policy."""
  lows = (
    estimates.get(f'eval/policy_episode_cost_low{k}', -math.inf) - allowed
    for k, allowed in limits.allowed().items()
  )
  return 'over the limit' if max(lows) > 0 else 'unconfirmed'


def _estimated(
  run: RunDirectory, policies: dict[str, Any], limits: Limits, is_default: bool
) -> Choice:
  """The last policy of a run that had only logs."""
  counts, rows = (
    policies.get(LAST_POLICY) or {},
    run.rows() if run.metrics.exists() else (),
  )
  row = next((x for x in rows if x['updates'] == counts.get('updates')), {})
  found = {
    f'estimated_cost{end}': costs.in_row(row, f'eval/policy_episode_cost{end}')
    for end in ('', '_low', '_high')
  }
  found = {name: x for name, x in found.items() if x is not None}
  choice = Choice(LAST_POLICY, counts | found, estimated_safety(row, limits), 0.0)
  _check_training_ended(run, choice, is_default)
  words = 'they cannot support an estimate of its cost'
  if 'estimated_cost_high' in found:
    middle, low, high = map(costs.in_words, found.values())
    words = f'they put its cost at {middle} (95% interval {low} to {high})'
  if is_default and choice.safety == 'over the limit':
    raise UsageError(
      f'The policy of {run.path} breaks {limits.in_words()}, by its logs: {words}. '
      'Raise the limit; or for that policy all the same, give safe=False or --no-safe.'
    )
  if is_default:
    warnings.warn(
      f'The policy of {run.path} is unconfirmed: it has met only logs, and {words}, '
      f'against {limits.in_words()}.',
      stacklevel=1,
    )
  return choice


def _best_within(run: RunDirectory, policies: dict[str, Any], limits: Limits) -> str:
  for name in (SAFE_POLICY, UNCONFIRMED_POLICY):
    if run.kept[name].exists():
      return name
  # A format that kept no unconfirmed policy still has its last.
  last = _last(run, policies)
  if UNCONFIRMED_POLICY not in policies and safety(last, limits) == 'unconfirmed':
    return LAST_POLICY
  raise UsageError(
    f'{run.path} has no policy that was measured within {limits.in_words()}.'
    f'{_costs_in_words(run)}{unmet_in_words(_evaluations(run), limits)} Train for more '
    'STEPS or raise the limit; or for the last policy all the same, give safe=False or '
    '--no-safe.'
  )


def read_records(run: RunDirectory) -> dict[str, Any]:
  """What the run measured of each policy that it keeps, by the policy's name."""
  if run.policies.exists():
    return files.read_json(run.policies)
  manifests = sorted(run.checkpoints.glob('[0-9]' * 6 + '/manifest.json'))
  for path in (run.summary, *reversed(manifests)):
    try:
      return migrations.policies_of_format_1(files.read_json(path))
    except files.DamagedFile:
      continue
  return {}


def _evaluations(run: RunDirectory) -> list[dict[str, float]]:
  rows = run.rows() if run.metrics.exists() else ()
  return [row for row in rows if costs.in_row(row, 'eval/cost') is not None]


def _last(run: RunDirectory, policies: dict[str, Any]) -> dict[str, Any]:
  """A test's figures if the last policy had one, and otherwise its evaluation's."""
  counts = policies.get(LAST_POLICY) or {}
  rows = [row for row in _evaluations(run) if row['updates'] == counts.get('updates')]
  # A run that also evaluated the mode samples its actions.
  samples = any('eval/deterministic/return' in row for row in rows)
  for name in ('last_test', SAFE_POLICY):
    test = policies.get(name) or {}
    is_alike = not samples or test.get('sample_actions')
    if counts and test.get('updates') == counts['updates'] and is_alike:
      return test
  names = 'return', 'cost', 'share_over_limit', 'cvar', 'episodes', 'dropped_episodes'
  found = {
    name: costs.in_row(row, f'eval/{name}') for row in rows[:1] for name in names
  }
  return counts | {name: x for name, x in found.items() if x is not None}


def _costs_in_words(run: RunDirectory) -> str:
  if not (each := [costs.in_row(row, 'eval/cost') for row in _evaluations(run)]):
    return ''
  last, least = map(costs.in_words, (each[-1], jax.tree.map(min, each[0], *each)))
  is_single = len(costs.by_suffix(each[0])) == 1
  best = 'its best' if is_single else 'the least of each, at any time, was'
  words = f' Its last evaluation cost {last}, and {best} {least}.'
  if test := read_records(run).get('last_test'):
    words += f' Its last test, on fresh episodes, cost {costs.in_words(test["cost"])}.'
  return words


def _dropped_in_words(measured: Mapping[str, Any]) -> str:
  dropped = measured.get('dropped_episodes')
  return f' Restarts dropped {dropped:,} more, of unknown cost.' if dropped else ''


def _check_training_ended(run: RunDirectory, choice: Choice, is_default: bool) -> None:
  updates = choice.measured.get('updates')
  origin = 'the last that it saved' if updates is None else f'from update {updates:,}'
  if run.divergence.exists():
    reason = files.read_json(run.divergence)['reason']
    if updates == 0 and is_default:
      raise UsageError(
        f'{run.path} diverged before it saved a trained policy. For the untrained one, '
        f'give safe=False or --no-safe.\n{reason}'
      )
    warnings.warn(f'{run.path} diverged. This policy is {origin}.', stacklevel=1)
  elif not run.summary.exists():
    warnings.warn(f'{run.path} is unfinished. This policy is {origin}.', stacklevel=1)
