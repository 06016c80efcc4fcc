"""What each run measured of the policy that `load_policy` would give."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from acmelike.core import costs
from acmelike.core.costs import Limits
from acmelike.errors import UsageError
from acmelike.reporting.notes import Notes
from acmelike.reporting.runs import Run, is_number
from acmelike.runs import handover
from acmelike.runs.run_directory import SAFE_POLICY, UNCONFIRMED_POLICY, RunDirectory

OVER = 'over the limit'


class Measured(NamedTuple):
  figures: dict[str, float]  # By metric, such as 'eval/return' and 'eval/cost/heat'.
  safety: str | None  # As `handover` has it. None without a limit.


def measured(run: Run, last: dict[str, float], notes: Notes) -> Measured:
  """`last` has the figures that are wanted, of the policy that the run ended with.

  They stand in, as over the limit, if a constrained run has no policy to give.
  """
  if not (limits := run.settings.cost_limits):
    return Measured(last, None)
  if 'eval/return' not in last:
    return Measured(
      last, handover.estimated_safety(run.rows[-1] if run.rows else {}, limits)
    )
  is_within = all(last.get(name, 0) <= most for name, most in run.limits.items())
  of_last = Measured(last, 'unconfirmed' if is_within else OVER)
  if not run.settings.is_constrained:
    return of_last
  try:
    records = handover.read_records(RunDirectory(run.path))
    if kept := records.get(SAFE_POLICY) or records.get(UNCONFIRMED_POLICY):
      return _of_record(kept, list(last), limits)
  except (UsageError, LookupError, TypeError, AttributeError):
    notes.warn(f'{run.path}: its record of policies is damaged, so its last stands in.')
    return of_last
  # A format that kept no unconfirmed policy still gives its last.
  return Measured(last, OVER) if UNCONFIRMED_POLICY in records else of_last


def _of_record(record: Mapping[str, Any], names: list[str], limits: Limits) -> Measured:
  found = {
    f'eval/{name}{suffix}': x
    for name, value in record.items()
    for suffix, x in costs.by_suffix(value).items()
    if is_number(x)
  }
  return Measured(
    {name: found[name] for name in names}, handover.safety({**record}, limits)
  )
