"""What each verb does. Results go to stdout, and all else to stderr."""

import contextlib
import json
import sys
from collections.abc import Mapping
from typing import Any

import acmelike
from acmelike import recipe_files


def train(**options: Any) -> None:
  """Train an agent, or resume a run."""
  with contextlib.redirect_stdout(sys.stderr):
    summary = acmelike.train(**options)
  lines = {'run': summary['run_dir'], 'steps': f'{summary["steps"]:,}'}
  lines |= _describe_evaluation(summary)
  if 'train/total_cost' in summary:
    lines['cost paid'] = f'{summary["train/total_cost"]:,.0f} in all of training'
  if 'safe_policy' in summary:
    lines['safe policy'] = _describe_safe_policy(summary['safe_policy'])
  _print_table(lines)


def evaluate(as_json: bool, **options: Any) -> None:
  """Evaluate a run's policy."""
  with contextlib.redirect_stdout(sys.stderr):  # Some simulators print.
    results = acmelike.evaluate(**options)
  if as_json:
    print(json.dumps(results, allow_nan=False))
  else:
    video = {'video': results['video']} if 'video' in results else {}
    _print_table(_describe_evaluation(results) | video)


def list_contents() -> None:
  """Show the shipped recipes and the environments."""
  from acmelike.environments.registry import BUILT_IN

  titles = {
    name: recipe_files.read(path).splitlines()[0].lstrip('# ')
    for name, path in recipe_files.shipped().items()
  }
  sections = {
    'Recipes (--gin_files)': {k: v for k, v in titles.items() if k.count('/') == 1},
    'Overlays, to give after a recipe': {
      k: v for k, v in titles.items() if '/with/' in k
    },
    'Environments (ENV)': {
      **{name: (cls.__doc__ or '').splitlines()[0] for name, cls in BUILT_IN.items()},
      'gymnasium:Hopper-v5': 'Any Gymnasium id, or gymnasium:my_module:MyEnv-v0.',
      'velocity:Hopper-v5': 'One of six MuJoCo robots, with a cost for speeding.',
      'dm_control:cheetah-run': 'Any task of the DeepMind Control Suite.',
      'envpool:Hopper-v5': 'Any EnvPool task.',
      'gymnax:Breakout-MinAtar': 'Any gymnax task.',
    },
  }
  for heading, lines in sections.items():
    print(heading)
    _print_table(lines, indent='  ')


def _describe_evaluation(results: Mapping[str, Any]) -> dict[str, str]:
  lines = {
    'return': f'{results["eval/return"]:.5g} (standard deviation '
    f'{results["eval/return_std"]:.3g}, {results["eval/episodes"]:,} episodes)',
    'length': f'{results["eval/length"]:.5g}',
  }
  if 'eval/cost' in results:
    lines['cost'] = f'{results["eval/cost"]:.4g}'
  if 'eval/cost_high' in results:
    low, high = results['eval/cost_low'], results['eval/cost_high']
    lines['cost'] += f' (95% interval {low:.4g} to {high:.4g})'
  if 'eval/share_over_limit' in results:
    share = results['eval/share_over_limit']
    lines['limit'] = (
      f'{results["cost_limit"]:g}, which {share:.0%} of episodes are over'
    )
  return lines


def _describe_safe_policy(found: Mapping[str, Any] | None) -> str:
  if found is None:
    return 'none: no policy of this run was shown to hold the limit'
  return (
    f'from step {found["steps"]:,}: return {found["return"]:.5g}, cost '
    f'{found["cost"]:.4g} (at most {found["cost_bound"]:.4g} with '
    f'{100 * found["confidence"]:g}% confidence)'
  )


def _print_table(lines: Mapping[str, str], indent: str = '') -> None:
  width = max(map(len, lines), default=0)
  for name, text in lines.items():
    print(f'{indent}{name:<{width}}  {text}')
