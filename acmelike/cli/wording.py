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


def numbers(cost: Any, style: str = '.4g') -> str:
  from acmelike.core import costs  # Late, for the sake of `--help`.

  return costs.in_words(cost, style)


def describe_training(summary: Mapping[str, Any]) -> dict[str, str]:
  lines = {'run': summary['run_dir'], **_describe_counts(summary)}
  lines |= {'stopped early': summary['stopped']} if 'stopped' in summary else {}
  lines |= _describe_restarts(summary) | describe_evaluation(summary)
  for name, paid in summary.items():
    if name.startswith('train/total_cost'):
      label = 'cost paid' + name.removeprefix('train/total_cost').replace('/', ': ')
      lines[label] = f'{paid:{",.0f" if paid >= 100 else ".3g"}} in all of training'
      if (excess := summary.get(name.replace('_cost', '_excess_cost', 1))) is not None:
        lines[label] += f", of which {excess:,.4g} was beyond its episodes' limit"
  if 'safe_policy' in summary:
    lines |= _describe_handover(summary)
  if 'validation/diffusion_loss' in summary:
    lines['validation'] = f'diffusion loss {summary["validation/diffusion_loss"]:.4g}'
  if best := dict(summary.get('best_validation_policy') or {}):
    update, (name, loss) = best.pop('updates'), best.popitem()
    lines['best validation'] = f'at update {update:,}: {name} {loss:.4g}'
  return lines


def _describe_counts(summary: Mapping[str, Any]) -> dict[str, str]:
  lines = {'steps': f'{summary["steps"]:,}'} if summary['steps'] else {}
  if taken := dict(summary.get('simulator_steps') or {}):
    total, _ = taken.pop('total'), taken.pop('training')
    others = ', '.join(f'{k.replace("_", " ")} {x:,}' for k, x in taken.items())
    lines['all steps'] = f'{total:,}, with {others}'
  if 'dataset' in summary or 'eval/levels' in summary:
    lines['updates'] = f'{summary["updates"]:,}'
  if data := summary.get('dataset'):
    lines['data'] = (
      f'{data["transitions"]:,} steps in {data["episodes"]:,} episodes, of mean return '
      f'{data["return"]:.5g}'
    )
  return lines


def _describe_restarts(summary: Mapping[str, Any]) -> dict[str, str]:
  if not (count := summary.get('simulator/restarts')):
    return {}
  dropped, last = summary['simulator/dropped_episodes'], summary['last_restart']
  # Indented lines are a traceback's frames.
  lines = [x for x in last['cause'].strip().splitlines() if x[:1].strip()]
  return {
    'restarts': f'{count:,} of {summary["max_restarts"]:,} allowed, which dropped '
    f'{dropped:,} episode{"s" * (dropped != 1)}; restarts.jsonl has the causes\n'
    f'the last: {lines[-1]:.200}'
  }


def describe_evaluation(results: Mapping[str, Any]) -> dict[str, str]:
  if 'eval/levels' in results:
    return _describe_rule(results)
  if 'eval/return' not in results:
    return _describe_estimates(results) | _describe_episode_costs(results)
  lines = {
    'return': f'{results["eval/return"]:.5g} (standard deviation '
    f'{results["eval/return_std"]:.3g}, {results["eval/episodes"]:,} episodes)',
    'length': f'{results["eval/length"]:.5g}',
  }
  if dropped := results.get('eval/dropped_episodes'):
    lines['return'] += f'\nwithout {dropped:,} more that restarts dropped'
  if 'eval/wiped_return' in results:
    lines |= _describe_trials(results)
  if 'eval/score' in results:
    from acmelike.datasets.scores import D4RL_SCALE  # Late, for the sake of `--help`.

    lines['score'] = f'{results["eval/score"]:.3g} ' + (
      '(approximate: D4RL set its scale on an older simulator)'
      if results['eval/score_scale'] == D4RL_SCALE
      else '(0 is the uniform policy, and 1 the best, or on Atari a human)'
    )
  for name, value in results.items():
    if variant := re.fullmatch(r'eval/(\w+)/return', name):
      lines[f'as {variant[1]}'] = f'return {value:.5g}' + ''.join(
        f', {x.split("/", 2)[2].replace("/", " ")} {results[x]:.4g}'
        for x in results
        if re.fullmatch(rf'eval/{variant[1]}/cost(/.+)?', x)
      )
  if 'eval/dynamics_error' in results:
    lines['dynamics error'] = f'{results["eval/dynamics_error"]:.3g}'
  for name, value in results.items():
    if name.startswith('eval/info/'):
      lines[name.removeprefix('eval/info/')] = f'{value:.4g} in an episode'
    elif found := re.fullmatch(r'eval/cost(/.+|)', name):
      lines |= _describe_cost(results, found[1])
  return lines


def _describe_cost(results: Mapping[str, Any], suffix: str) -> dict[str, str]:
  label = suffix.replace('/', ': ')
  lines = {f'cost{label}': _with_interval(results, 'eval/cost', suffix=suffix)}
  if (over := results.get(f'eval/share_over_limit{suffix}')) is not None:
    limit = results['cost_limit'][suffix[1:]] if suffix else results['cost_limit']
    lines[f'limit{label}'] = f'{limit:g}, which {over:.0%} of episodes are over'
    if (cvar := results.get(f'eval/cvar{suffix}')) is not None:
      lines[f'limit{label}'] += (
        f'; the costliest {100 * results["risk"]:g}% cost {cvar:.4g}'
      )
  return lines


def _with_interval(
  results: Mapping[str, Any], name: str, style: str = '.4g', suffix: str = ''
) -> str:
  low, high = (results.get(f'{name}_{end}{suffix}') for end in ('low', 'high'))
  interval = '' if low is None else f' (95% interval {low:{style}} to {high:{style}})'
  return f'{results[name + suffix]:{style}}{interval}'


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
    'levels': f'{results["eval/levels"]:,} held out, where the uniform policy returns '
    f'{results["eval/uniform_return"]:.4g}'
  }
  for label, prefix in {'rule': 'eval/', 'baseline': 'eval/baseline_'}.items():
    if f'{prefix}return' in results:
      lines[label] = f'return {results[f"{prefix}return"]:.4g}'
    if f'{prefix}score' in results:
      lines[label] += f', score {_with_interval(results, f"{prefix}score", ".3f")}'
    if diverged := results.get(f'{prefix}diverged_agents'):
      lines[label] += f'; {diverged:,} agents diverged, and count as uniform'
  return lines


def _describe_estimates(results: Mapping[str, Any]) -> dict[str, str]:
  lines = {}
  named = re.findall(r'eval/policy_(cost/[\w-]+)', ' '.join(results))
  for what in ('value', 'cost', *named):
    for who in ('policy', 'logged'):
      if f'eval/{who}_{what}' in results:
        stem, slash, end = what.partition('/')
        name, suffix = f'eval/{who}_{stem}', slash + end
        lines[f'{who} {what}'] = _with_interval(results, name, suffix=suffix)
        if f'{name}_low{suffix}' not in results:
          lines[f'{who} {what}'] += ' (the log cannot support an interval)'
  if lines:
    names = 'eval/policy_value', 'eval/logged_value'
    lows, highs = (
      [results[name + end] for name in names if name + end in results]
      for end in ('_low', '_high')
    )
    if len(lows) < 2:
      lines['inconclusive'] = 'a value with no interval may be far off'
    elif max(lows) <= min(highs):
      lines['inconclusive'] = "the values' intervals overlap, so either may be better"
    lines['these are'] = (
      f'estimates from the data alone, of sums discounted by '
      f'{results["eval/discount"]:g} a step,\nfrom the same '
      f'{results["eval/start_states"]:,} start states'
    )
  elif 'eval/discount' in results and 'safety' not in results:
    lines['policy value'] = 'could not be estimated'
  if (outside := results.get('eval/share_outside_data')) is not None:
    lines['outside data'] = (
      f"in {outside:.0%} of logged states, the policy's action is unlike those logged"
    )
  return lines


def _describe_episode_costs(results: Mapping[str, Any]) -> dict[str, str]:
  lines = {}
  for suffix in re.findall(
    r'eval/logged_episode_cost(/\S+|) ', ' '.join([*results, ''])
  ):
    for who in ('policy', 'logged'):
      name, label = f'eval/{who}_episode_cost', f'{who} episode cost{suffix}'
      if name + suffix not in results:
        lines[label] = 'the logs cannot support an estimate'
        continue
      lines[label] = _with_interval(results, name, suffix=suffix)
      if f'{name}_low{suffix}' not in results:
        lines[label] += ' (the logs cannot support an interval, so it may be far off)'
  if lines and 'safety' in results:
    lines['limit'] = (
      f'{numbers(results["cost_limit"], "g")}; the policy is {results["safety"]}, by '
      'estimates from the logs alone'
    )
  return lines


def describe_policy(description: Mapping[str, Any]) -> dict[str, str]:
  """What a run measured of the policy that it gave, if it has a cost limit."""
  if not description.get('safety') or 'measured' not in description:
    return {}
  return {'policy': _describe_measured(description['safety'], description['measured'])}


def _describe_handover(summary: Mapping[str, Any]) -> dict[str, str]:
  from acmelike.core.costs import Limits

  label = 'handed over' if summary.get('constrained') else 'safe policy'
  if found := summary['safe_policy'] or summary.get('unconfirmed_policy'):
    is_confirmed = Limits.described_by(summary).are_held(found, '_bound')
    lines = {
      label: _describe_measured('confirmed' if is_confirmed else 'unconfirmed', found)
    }
    other = summary.get('unconfirmed_policy')
    if other and other['return'] > found['return'] and other['steps'] != found['steps']:
      lines['passed over'] = _describe_measured('unconfirmed', other)
    return lines
  words = 'none: no policy of this run was measured within the limit'
  return {label: f'{words}\n{summary.get("unmet_limits", "")}'.strip()}


def _describe_measured(safety: str, found: Mapping[str, Any]) -> str:
  words = safety
  if found.get('steps') or not found.get('updates'):
    words += f', from step {found["steps"]:,}' if 'steps' in found else ''
  else:
    words += f', from update {found["updates"]:,}'
  if 'sample_actions' in found:
    words += ', sampling its actions' if found['sample_actions'] else ', deterministic'
  if 'cost' in found:
    words += (
      f': return {found["return"]:.5g} and cost {numbers(found["cost"])} over '
      f'{found["episodes"]:,} episodes'
    )
  bounded = {
    'cost': 'mean cost',
    'share_over_limit': 'fraction of episodes over the limit',
    'cvar': 'CVaR of the cost',
  }
  for name, what in bounded.items():
    if f'{name}_bound' in found:
      words += (
        f'\n{what} at most {numbers(found[f"{name}_bound"])} with '
        f'{100 * found["confidence"]:g}% confidence'
      )
  if 'max_episode_cost' in found:
    words += f', if no episode costs over {numbers(found["max_episode_cost"])}'
  if dropped := found.get('dropped_episodes'):
    words += f'\nrestarts dropped {dropped:,} more, ' + (
      'which the bound counts as the worst that they can be'
      if 'confidence' in found
      else 'of unknown cost; a test then needs SafePolicySelector.max_episode_cost'
    )
  return words
