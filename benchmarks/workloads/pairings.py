"""Tries a recipe with overlays, on runs as small as can be."""

import pathlib
import re
from collections.abc import Sequence
from typing import Any

import acmelike
from acmelike.errors import UsageError
from acmelike.experiment.settings import configured_experiment
from acmelike.runs.configuration import configured

from . import overlay_tasks, random_disco

OVERLAYS = (
  'memory',
  'retrace',
  'cost_limit',
  'curiosity',
  'hindsight',
  'demonstrations',
  'reverb',
  'ray',
  'devices',
)
TRAINS = 'yes'
PAGE = pathlib.Path(__file__).parents[2] / 'docs' / 'overlays.md'

_NETWORKS = ('MLPTorso.hidden_sizes=(4,)', 'Evaluator.episodes=2')
_ROLLOUTS = (*_NETWORKS, 'STEPS=512', 'NUM_ENVS=4', 'SequenceAdder.sequence_length=32')
_LIMITED = (*_ROLLOUTS, 'COST_LIMIT=1')
_REPLAY = (*_NETWORKS, 'STEPS=960', 'NUM_ENVS=2', 'Phase.updates_per_step=0.02')
_UNIFORM = (*_REPLAY, 'UniformTable.min_size=4', 'UniformTable.max_size=4000')
_RANKED = (*_REPLAY, 'PrioritizedTable.min_size=4', 'PrioritizedTable.max_size=4000')
_LOGS = (*_NETWORKS, 'STEPS=4')
_TUNED = (*_UNIFORM, 'OFFLINE_STEPS=2')
_DENOISER = ('ResidualNoiseNetwork.width=4', 'DiffusionActor.num_candidates=2')
_DENOISER += ('Evaluator.variants=None', 'DDPM.steps=2')
_MODEL = (*_LOGS, 'MODEL_STEPS=2', 'UNet.width=8', 'UNet.num_levels=1')
_MODEL += ('HeunSampler.steps=2', 'GuidedSource.num_windows=2')
_RULE = ('STEPS=4', 'NUM_ENVS=2', "ENV='grid:tiny'", 'UpdateRule.hidden_size=4')
_RULE += ('LifetimeEvaluator.levels=2', 'LifetimeEvaluator.baseline=None')

# The kind of task, and what makes a run small. Other recipes change only settings.
RECIPES: dict[str, tuple[str, tuple[str, ...]]] = {
  **dict.fromkeys(('ppo', 'a2c', 'pqn', 'learned_rule'), ('discrete', _ROLLOUTS)),
  **dict.fromkeys(('impala', 'trpo', 'ppo_recurrent'), ('real', _ROLLOUTS)),
  **dict.fromkeys(('cpo', 'ppo_lagrangian', 'pid_lagrangian'), ('real', _LIMITED)),
  **dict.fromkeys(('dqn', 'rainbow', 'iqn', 'r2d2'), ('discrete', _RANKED)),
  **dict.fromkeys(('sac', 'td3', 'crossq'), ('real', _UNIFORM)),
  'd4pg': ('real', _RANKED),
  'sac_lagrangian': ('real', (*_UNIFORM, 'COST_LIMIT=1')),
  'disco': ('discrete', (*_UNIFORM, 'UniformTable.batch_size=4')),
  'bc': ('discrete logs', _LOGS),
  **dict.fromkeys(('iql', 'td3_bc', 'cql'), ('real logs', _LOGS)),
  'idql': ('real logs', (*_LOGS, *_DENOISER)),
  'safe_iql': ('real logs', (*_LOGS, 'COST_LIMIT=1')),
  'iql_finetune': ('real logs', _TUNED),
  'pgd': ('real logs', _MODEL),
  'rl2_bandit': ('', ('STEPS=160', 'NUM_ENVS=4', 'TaskEvaluator.episodes=2')),
  'lpg': ('', (*_RULE, 'MetaGradientSource.num_agents=2')),
  'lpg_taught': ('', (*_RULE, 'MetaGradientSource.num_agents=2', 'TEACHING_STEPS=2')),
  'groove': ('', (*_RULE, 'MetaGradientSource.num_agents=2', 'ReplaySampler.size=6')),
  'lpg_es': ('', (*_RULE, 'EvolutionSource.num_pairs=4', 'LIFETIME=2')),
}


def small_run(recipe: str, overlays: Sequence[str], folder: pathlib.Path) -> list[str]:
  """Its bindings. A dataset that it needs is written to the folder."""
  kind, small = RECIPES[recipe]
  bindings = [*small, 'Experiment.loggers=[]', 'Experiment.evaluations=1']
  task = overlay_tasks.Errand('real' in kind, 2, 20)
  if kind:
    bindings += ['ENV=@overlay_tasks.Errand()', 'overlay_tasks.Errand.size=2']
    bindings += [f'overlay_tasks.Errand.real={task.real}']
    bindings += ['overlay_tasks.Errand.default_time_limit=20']
  if kind and ('logs' in kind or 'demonstrations' in overlays):
    bindings.append(overlay_tasks.dataset(task, folder / f'logs-{task.real}', 60))
  elif 'demonstrations' in overlays:
    with configured([f'gin/{recipe}.gin'], small):
      own: Any = configured_experiment().phase.build().environment
      bindings.append(overlay_tasks.dataset(own, folder / f'logs-{recipe}', 2))
  if recipe == 'disco':
    bindings.append(random_disco.binding(folder))
  if 'cost_limit' in overlays:
    bindings.append('COST_LIMIT=1')
  if 'COST_LIMIT=1' in bindings:
    bindings.append('Experiment.safe_policy=None')
  placing = {'devices': 'Devices.count=2', 'ray': 'RayWorkers.num_workers=1'}
  return bindings + [placing[x] for x in overlays if x in placing]


def stop_once_it_learns(report: Any) -> None:
  if report.is_last_phase and any(key.startswith('learner/') for key in report.row):
    report.stop('to be resumed')


def attempt(recipe: str, overlays: Sequence[str], folder: pathlib.Path) -> str:
  """`TRAINS` if it trains, stops, resumes and ends; or else the words of its refusal.

  Anything else raises, a refusal that comes only after training has begun included.
  """
  files = [f'gin/{recipe}.gin', *(f'gin/with/{x}.gin' for x in overlays)]
  run_dir = folder / '+'.join([recipe, *overlays])
  bindings = small_run(recipe, overlays, folder)
  try:
    first = acmelike.train(
      files, bindings, run_dir=run_dir, callbacks=stop_once_it_learns
    )
  except UsageError as refusal:
    if (run_dir / 'metrics.jsonl').exists():
      raise
    return str(refusal).partition('\n')[0]
  last = acmelike.train(run_dir=run_dir)
  if not 0 < first['updates'] < last['updates']:
    raise RuntimeError(f'{run_dir} did not go on: {first} and then {last}')
  return TRAINS


def as_markdown(outcomes: dict[str, dict[str, str]]) -> str:
  """By recipe and overlay. A refusal is the number of its words in a list below."""
  found = (x for row in outcomes.values() for x in row.values())
  reasons = list(dict.fromkeys(x for x in found if x != TRAINS))
  cells = {TRAINS: TRAINS} | {x: f'({i})' for i, x in enumerate(reasons, 1)}
  rows = [['recipe', *(f'`{x}`' for x in OVERLAYS)], ['---'] * (1 + len(OVERLAYS))]
  rows += [
    [f'`{x}`', *(cells[row[y]] for y in OVERLAYS)] for x, row in outcomes.items()
  ]
  table = [f'| {" | ".join(row)} |' for row in rows]
  return (
    '\n'.join([*table, '', *(f'{i}. {x}' for i, x in enumerate(reasons, 1))]) + '\n'
  )


def on_the_page() -> dict[str, dict[str, str]]:
  """What `as_markdown` was given."""
  text = PAGE.read_text().split('| recipe | `memory` |')[1]
  reasons = {f'({i})': x for i, x in re.findall(r'(?m)^(\d+)\. (.*)$', text)}
  return {
    name: {
      x: reasons.get(y, y) for x, y in zip(OVERLAYS, row.split(' | '), strict=True)
    }
    for name, row in re.findall(r'(?m)^\| `(\w+)` \| (.*) \|$', text)
  }
