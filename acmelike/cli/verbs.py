"""What each verb does. Results go to stdout, and all else to stderr."""

import contextlib
import json
import re
import sys
from collections.abc import Mapping
from typing import Any

import acmelike
from acmelike import recipe_files


def train(**options: Any) -> None:
  """Train an agent, or resume a run."""
  with contextlib.redirect_stdout(sys.stderr):
    summary = acmelike.train(**options)
  if not summary:  # Another host has it.
    return
  lines = {'run': summary['run_dir'], **_describe_counts(summary)}
  lines |= _describe_evaluation(summary)
  if 'train/total_cost' in summary:
    lines['cost paid'] = f'{summary["train/total_cost"]:,.0f} in all of training'
  if 'safe_policy' in summary:
    lines['safe policy'] = _describe_safe_policy(summary['safe_policy'])
  if 'validation/diffusion_loss' in summary:
    lines['validation'] = f'diffusion loss {summary["validation/diffusion_loss"]:.4g}'
  if best := dict(summary.get('best_validation_policy') or {}):
    update, (name, loss) = best.pop('updates'), best.popitem()
    lines['best validation'] = f'at update {update:,}: {name} {loss:.4g}'
  _print_table(lines)


def evaluate(as_json: bool, **options: Any) -> None:
  """Evaluate a run's policy."""
  with contextlib.redirect_stdout(sys.stderr):  # Some simulators print.
    results = acmelike.evaluate(**options)
  video = {'video': results['video']} if 'video' in results else {}
  _print_results(results, _describe_evaluation(results) | video, as_json)


def collect(as_json: bool, **options: Any) -> None:
  """Record a policy's episodes as a Minari dataset."""
  with contextlib.redirect_stdout(sys.stderr):
    results = acmelike.collect(**options)
  lines = {
    'dataset': results['path'],
    'steps': f'{results["steps"]:,} in {results["episodes"]:,} episodes',
    'return': f'{results["return"]:.5g} (standard deviation '
    f'{results["return_std"]:.3g})',
    **({'cost': f'{results["cost"]:.4g}'} if 'cost' in results else {}),
  }
  _print_results(results, lines, as_json)


def inspect(
  path: str, gin_files: list[str], gin_bindings: list[str], as_json: bool
) -> None:
  """Show what is read from a dataset, what is guessed, and what is dropped."""
  from acmelike.datasets import description, read_episodes

  if gin_files or gin_bindings:
    from acmelike.experiment.inspection import read_as_configured

    with contextlib.redirect_stdout(sys.stderr):
      episodes = read_as_configured(path, gin_files, gin_bindings)
  else:
    episodes = read_episodes(path)
  results = description.describe(episodes)
  _print_results(results, description.describe_in_words(results), as_json)


def serve(**options: Any) -> None:
  """Serve a recipe's Reverb tables, until Ctrl-C."""
  from acmelike.experiment import serving

  serving.serve(**options)


def install_reverb(python: str | None) -> None:
  """Install the Reverb server, in an environment of its own."""
  from acmelike.replay.reverb import installation

  print(installation.install(python))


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
      'grid:small': 'Families of grid worlds: also tiny, medium, mazes and more.',
      'chain:short': 'Families of delayed chains: also long, long_noisy and more.',
      'gymnasium:Hopper-v5': 'Any Gymnasium id, or gymnasium:my_module:MyEnv-v0.',
      'velocity:Hopper-v5': 'One of six MuJoCo robots, with a cost for speeding.',
      'd4rl:antmaze-umaze': "A D4RL task, with D4RL's observations and rewards.",
      'dm_control:cheetah-run': 'Any task of the DeepMind Control Suite.',
      'envpool:Hopper-v5': 'Any EnvPool task.',
      'xland:R1-9x9': 'Any layout of XLand-MiniGrid, or a MiniGrid task.',
      'gymnax:Breakout-MinAtar': 'Any gymnax task.',
    },
  }
  for heading, lines in sections.items():
    print(heading)
    _print_table(lines, indent='  ')


def _describe_counts(summary: Mapping[str, Any]) -> dict[str, str]:
  lines = {'steps': f'{summary["steps"]:,}'} if summary['steps'] else {}
  if 'dataset' in summary or 'eval/levels' in summary:
    lines['updates'] = f'{summary["updates"]:,}'
  if data := summary.get('dataset'):
    lines['data'] = (
      f'{data["transitions"]:,} steps in {data["episodes"]:,} episodes, of mean return '
      f'{data["return"]:.5g}'
    )
  return lines


def _describe_evaluation(results: Mapping[str, Any]) -> dict[str, str]:
  if 'eval/levels' in results:
    return _describe_rule(results)
  if 'eval/return' not in results:
    return _describe_estimates(results)
  lines = {
    'return': f'{results["eval/return"]:.5g} (standard deviation '
    f'{results["eval/return_std"]:.3g}, {results["eval/episodes"]:,} episodes)',
    'length': f'{results["eval/length"]:.5g}',
  }
  if 'eval/wiped_return' in results:
    lines |= _describe_trials(results)
  if 'eval/score' in results:
    lines['score'] = f'{results["eval/score"]:.3g} ' + (
      '(approximate: D4RL set its scale on an older simulator)'
      if results['eval/score_scale'] == 100
      else '(0 is uniform play, and 1 the best)'
    )
  for name, value in results.items():
    if variant := re.fullmatch(r'eval/(\w+)/return', name):
      lines[f'as {variant[1]}'] = f'return {value:.5g}'
  if 'eval/dynamics_error' in results:
    lines['dynamics error'] = f'{results["eval/dynamics_error"]:.3g}'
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


def _describe_trials(results: Mapping[str, Any]) -> dict[str, str]:
  def by_trial(name: str) -> str:
    prefix = f'eval/{name}_trial_'
    return ' '.join(f'{x:.3f}' for key, x in results.items() if key.startswith(prefix))

  return {
    'median': f'{results["eval/return_median"]:.5g} (20th percentile '
    f'{results["eval/return_p20"]:.5g})',
    'by trial': by_trial('return'),
    'memory wiped': by_trial('wiped_return'),
    'random policy': f'{results["eval/random_return"]:.5g}',
  }


def _describe_rule(results: Mapping[str, Any]) -> dict[str, str]:
  lines = {
    'levels': f'{results["eval/levels"]:,} held out, where uniform play returns '
    f'{results["eval/uniform_return"]:.4g}'
  }
  for label, prefix in {'rule': 'eval/', 'baseline': 'eval/baseline_'}.items():
    if f'{prefix}return' in results:
      lines[label] = f'return {results[f"{prefix}return"]:.4g}'
    if f'{prefix}score' in results:
      lines[label] += f', score {results[f"{prefix}score"]:.3f}'
    if f'{prefix}score_low' in results:
      low, high = results[f'{prefix}score_low'], results[f'{prefix}score_high']
      lines[label] += f' (95% interval {low:.3f} to {high:.3f})'
    if diverged := results.get(f'{prefix}diverged_agents'):
      lines[label] += f'; {diverged:,} agents diverged, and count as uniform'
  return lines


def _describe_estimates(results: Mapping[str, Any]) -> dict[str, str]:
  lines = {}
  for what in ('value', 'cost'):
    for who in ('policy', 'logged'):
      if (name := f'eval/{who}_{what}') in results:
        mean, low, high = (results[name + end] for end in ('', '_low', '_high'))
        lines[f'{who} {what}'] = f'{mean:.4g} (95% interval {low:.4g} to {high:.4g})'
  if lines:
    lows, highs = (
      [results[f'eval/{who}_value_{end}'] for who in ('policy', 'logged')]
      for end in ('low', 'high')
    )
    if max(lows) <= min(highs):
      lines['inconclusive'] = "the values' intervals overlap, so either may be better"
    lines['these are'] = (
      f'estimates from the data alone, of sums discounted by '
      f'{results["eval/discount"]:g} a step,\nfrom the same '
      f'{results["eval/start_states"]:,} start states'
    )
  elif 'eval/discount' in results:
    lines['policy value'] = 'could not be estimated'
  if (share := results.get('eval/share_outside_data')) is not None:
    lines['outside data'] = (
      f"in {share:.0%} of logged states, the policy's action is unlike those logged"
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


def _print_results(results: Any, lines: Mapping[str, str], as_json: bool) -> None:
  if as_json:
    print(json.dumps(results, allow_nan=False))
  else:
    _print_table(lines)


def _print_table(lines: Mapping[str, str], indent: str = '') -> None:
  width = max(map(len, lines), default=0)
  for name, text in lines.items():
    text = text.replace('\n', f'\n{indent}{"":<{width}}  ')
    print(f'{indent}{name:<{width}}  {text}')
