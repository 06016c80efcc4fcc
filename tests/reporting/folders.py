"""Hand-made run directories."""

import json

_PPO = {
  'ENV': "'CartPole'",
  'STEPS': '1000.0',
  'make_environment.name': '%ENV',
  'Experiment.cost_limit': 'None',
  'Phase.learner': '@PPOLearner',
  'Phase.steps': '%STEPS',
  'Optimizer.learning_rate': '0.001',
}


def write_run(
  path,
  final=10.0,
  seed=0,
  settings=None,
  *,
  budget=1000,
  stop=None,
  cost=None,
  offline=False,
  extra=None,
  fingerprint=None,
):
  """Its return rises evenly from 0 to `final`, and is evaluated every 250 steps."""
  path.mkdir(parents=True)
  bindings = _PPO | {'STEPS': budget, 'Experiment.seed': seed} | (settings or {})
  lines = [f'{name} = {value}\n' for name, value in bindings.items()]
  config = ''.join(['import a_module_that_is_not_installed\n', *lines])
  (path / 'config.gin').write_text(config, encoding='utf-8')
  record = {
    'format_version': 1,
    'steps': budget,
    'schedule_steps': budget,
    'num_updates': budget,
    'spec': {},
    'import_paths': [],
    'dataset_fingerprint': fingerprint,
    'dataset_environment': None,
  }
  (path / 'run.json').write_text(json.dumps(record))
  rows = []
  for at in range(0, (budget if stop is None else stop) + 1, 250):
    row = {'steps': 0, 'updates': at} if offline else {'steps': at, 'updates': at // 10}
    row['eval/return'] = final * at / budget
    rows.append(row | ({} if cost is None else {'eval/cost': cost}) | (extra or {}))
  (path / 'metrics.jsonl').write_text(''.join(json.dumps(row) + '\n' for row in rows))
  if stop is None:
    (path / 'summary.json').write_text(json.dumps({'format_version': 1, **rows[-1]}))
  return path


def write_diverged(path, final, seed, settings=None, *, stop=750, **options):
  """It diverged 100 steps after its last evaluation."""
  write_run(path, final, seed, settings, stop=stop, **options)
  record = {'steps': stop + 100, 'updates': stop // 10 + 10, 'reason': 'NaN'}
  (path / 'divergence.json').write_text(json.dumps({'format_version': 2, **record}))
  return path


def write_seeds(folder, finals, settings=None, **options):
  for seed, final in enumerate(finals):
    write_run(folder / f'seed-{seed}', final, seed, settings, **options)


def on(environment):
  return {'ENV': repr(environment)}


def constrained(learner, limit=5):
  return {
    'COST_LIMIT': limit,
    'Phase.learner': f'@{learner}',
    f'{learner}.cost_limit': '%COST_LIMIT',
  }
