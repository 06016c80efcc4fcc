"""Results, as lines for a person to read."""

import re
from collections.abc import Mapping
from typing import Any


def table(lines: Mapping[str, str], indent: str = '') -> str:
  width = max(map(len, lines), default=0)
  below = f'\n{indent}{"":<{width}}  '
  return '\n'.join(
    (f'{indent}{name:<{width}}  ' + text.replace('\n', below)).rstrip()
    for name, text in lines.items()
  )


def describe_training(summary: Mapping[str, Any]) -> dict[str, str]:
  lines = {'run': summary['run_dir'], **_describe_counts(summary)}
  lines |= describe_evaluation(summary)
  if 'train/total_cost' in summary:
    lines['cost paid'] = f'{summary["train/total_cost"]:,.0f} in all of training'
  if 'safe_policy' in summary:
    lines['safe policy'] = _describe_safe_policy(summary['safe_policy'])
  if 'validation/diffusion_loss' in summary:
    lines['validation'] = f'diffusion loss {summary["validation/diffusion_loss"]:.4g}'
  if best := dict(summary.get('best_validation_policy') or {}):
    update, (name, loss) = best.pop('updates'), best.popitem()
    lines['best validation'] = f'at update {update:,}: {name} {loss:.4g}'
  return lines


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


def describe_evaluation(results: Mapping[str, Any]) -> dict[str, str]:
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
    from acmelike.datasets.scores import D4RL_SCALE  # Late, for the sake of `--help`.

    lines['score'] = f'{results["eval/score"]:.3g} ' + (
      '(approximate: D4RL set its scale on an older simulator)'
      if results['eval/score_scale'] == D4RL_SCALE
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
