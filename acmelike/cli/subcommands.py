"""What each subcommand does. Results go to stdout, and all else to stderr."""

import contextlib
import json
import sys
from collections.abc import Iterator, Mapping
from typing import Any

import acmelike
from acmelike.cli import wording
from acmelike.errors import AcmelikeError, UsageError


def train(**options: Any) -> None:
  """Train an agent, or resume a run."""
  with contextlib.redirect_stdout(sys.stderr):
    summary = acmelike.train(**options)
  if summary:  # Or another host has it.
    print(wording.table(wording.describe_training(summary)))


def sweep(as_json: bool, **options: Any) -> None:
  """Train recipes over several seeds and a grid of bindings."""
  from acmelike.sweeping.sweeps import in_words

  runs = acmelike.sweep(**options)
  digits = len(str(runs[-1]['index']))
  lines = {f'{x["index"]:>{digits}} {x["run_dir"]}': in_words(x) for x in runs}
  _print_results(runs, lines, as_json)
  if failed := sum(run['status'] == 'failed' for run in runs):
    raise AcmelikeError(
      f'{failed} of {len(runs)} runs failed; see the log.txt of each. The same command '
      'tries those again.'
    )


def tune(as_json: bool, **options: Any) -> None:
  """Search a recipe's settings, and confirm the best on fresh seeds."""
  results = acmelike.tune(**options)
  if as_json or options['dry_run']:
    return _print_results(results, results['space'], as_json)
  from acmelike.tuning.page import in_words

  print(in_words(results))


def report(as_json: bool, **options: Any) -> None:
  """Compare runs, in a table, figures, CSV files and a page."""
  from acmelike.reporting.tables import in_words

  results = acmelike.report(**options)
  print(json.dumps(results, allow_nan=False) if as_json else in_words(results))


def export(as_json: bool, **options: Any) -> None:
  """Write a run's policy as a file that runs without acmelike."""
  with contextlib.redirect_stdout(sys.stderr):
    results = acmelike.export(**options)
  lines = {'file': results['path']}
  for side in ('inputs', 'outputs'):
    lines[side] = '\n'.join(
      f'{x["name"]}: {x["dtype"]}{x["shape"]}' for x in results[side]
    )
  lines['actions'] = 'drawn' if results['sample_actions'] else "the policy's mode"
  _print_results(results, lines | wording.describe_policy(results), as_json)


def evaluate(as_json: bool, **options: Any) -> None:
  """Evaluate a run's policy."""
  with contextlib.redirect_stdout(sys.stderr):  # Some simulators print.
    results = acmelike.evaluate(**options)
  video = {'video': results['video']} if 'video' in results else {}
  lines = wording.describe_policy(results) | wording.describe_evaluation(results)
  _print_results(results, lines | video, as_json)


def collect(as_json: bool, **options: Any) -> None:
  """Record a policy's episodes as a Minari dataset."""
  with contextlib.redirect_stdout(sys.stderr):
    results = acmelike.collect(**options)
  lines = {
    'dataset': results['path'],
    'steps': f'{results["steps"]:,} in {results["episodes"]:,} episodes',
    'return': f'{results["return"]:.5g} (standard deviation '
    f'{results["return_std"]:.3g})',
    **({'cost': wording.numbers(results['cost'])} if 'cost' in results else {}),
  }
  _print_results(results, lines, as_json)


def inspect(
  path: str,
  gin_files: list[str],
  gin_bindings: list[str],
  cost_limit: Any,
  as_json: bool,
) -> None:
  """Show what is read from a dataset, what is guessed, and what is dropped."""
  from acmelike.datasets import description, read_episodes

  if cost_limit is not None:
    from acmelike.core.costs import Limits

    with _naming_the_flag():  # Before a long read.
      cost_limit = Limits(cost_limit).values
  if gin_files or gin_bindings:
    from acmelike.experiment.settings import read_as_configured

    with contextlib.redirect_stdout(sys.stderr):
      episodes = read_as_configured(path, gin_files, gin_bindings)
  else:
    episodes = read_episodes(path)
  with _naming_the_flag():
    results = description.describe(episodes, cost_limit)
  _print_results(results, description.describe_in_words(results), as_json)


def serve(**options: Any) -> None:
  """Serve a recipe's Reverb tables, until Ctrl-C."""
  from acmelike.cli import serving

  serving.serve(**options)


def install_reverb(python: str | None) -> None:
  """Install the Reverb server, in an environment of its own."""
  from acmelike.replay.reverb import installation

  print(installation.install(python))


def install_safety(python: str | None) -> None:
  """Install Safety-Gymnasium, in an environment of its own."""
  from acmelike.environments.host.from_interpreter import SAFETY_GYMNASIUM

  print(SAFETY_GYMNASIUM.install(python))


def list_contents(what: str | None) -> None:
  """Show the recipes, the environments, and each component's bindings."""
  from acmelike.cli import catalogue

  print(catalogue.describe(what))


@contextlib.contextmanager
def _naming_the_flag() -> Iterator[None]:
  """Errors about a cost limit name a recipe's macro, but this one came by a flag."""
  try:
    yield
  except UsageError as error:
    raise UsageError(str(error).replace('COST_LIMIT', '--cost_limit')) from None


def _print_results(results: Any, lines: Mapping[str, str], as_json: bool) -> None:
  print(json.dumps(results, allow_nan=False) if as_json else wording.table(lines))
