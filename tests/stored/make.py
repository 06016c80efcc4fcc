"""Stores small runs in the present format: python -m tests.stored.make

Run it on the commit that defines a format. It adds the runs that the format's archive
lacks, and never makes one again.
"""

import json
import os
import pathlib
import shutil
import tempfile

import jax
import numpy as np

import acmelike
from acmelike.experiment import load_rule
from acmelike.runs import files

QUICK = ['Evaluator.episodes=4', 'Evaluator.every=1e6', 'MLPTorso.hidden_sizes=(4,)']
REPLAY = ['STEPS=160', '{}Table.min_size=50', '{}Table.max_size=100']
OFFLINE = [*QUICK, "DATASET='data-v0'", 'STEPS=4']
ON_POLICY = [*QUICK, 'STEPS=800', 'NUM_ENVS=2', 'SequenceAdder.sequence_length=200']
LAGRANGIAN = [*ON_POLICY, 'COST_LIMIT=1']  # Out of reach, so that multipliers grow.
IDQL = ['ResidualNoiseNetwork.width=4', 'DiffusionActor.num_candidates=2']
IDQL += ['Evaluator.variants=None', 'DDPM.steps=2']
FINETUNE = [*OFFLINE, 'OFFLINE_STEPS=4', *(x.format('Uniform') for x in REPLAY)]
RULE = [
  'STEPS=2',
  'NUM_ENVS=2',
  "ENV='grid:tiny'",
  'UpdateRule.hidden_size=4',
  'LifetimeEvaluator.levels=2',
  'LifetimeEvaluator.baseline=None',
]
RUNS = {
  'cpo': [*ON_POLICY, 'COST_LIMIT=1e3'],
  'dqn': [*QUICK, *(x.format('Prioritized') for x in REPLAY)],
  'sac': [*QUICK, *(x.format('Uniform') for x in REPLAY)],
  'iql': OFFLINE,
  'pgd': [
    *OFFLINE,
    'MODEL_STEPS=2',
    'UNet.width=8',
    'UNet.num_levels=1',
    'HeunSampler.steps=2',
    'GuidedSource.num_windows=2',
  ],
  'rl2_bandit': ['STEPS=80', 'NUM_ENVS=4', 'Memory.size=4', 'TaskEvaluator.episodes=2'],
  'groove': [*RULE, 'MetaGradientSource.num_agents=2', 'ReplaySampler.size=6'],
  'ta_lpg': [*RULE, 'EvolutionSource.num_pairs=4', 'LIFETIME=(2, 4)'],
  'learned_rule': ON_POLICY,
  'a2c': ON_POLICY,
  'ppo': ON_POLICY,
  'ppo_recurrent': [*ON_POLICY, 'Memory.size=4', 'PPOLearner.num_minibatches=2'],
  'trpo': ON_POLICY,
  'cpo_velocity': [*LAGRANGIAN, "ENV='PointCircle'", 'CPOLearner.margin_rate=5'],
  'ppo_lagrangian': LAGRANGIAN,
  'pid_lagrangian': LAGRANGIAN,
  'bc': OFFLINE,
  'td3_bc': OFFLINE,
  'idql': [*OFFLINE, *IDQL],
  'iql_finetune': FINETUNE,
  'sac_lagrangian': [*QUICK, *(x.format('Uniform') for x in REPLAY), 'RISK=0.5'],
  'safe_iql': [*QUICK, 'Dataset.random_steps=650', 'STEPS=4'],
}
RUNS['safe_iql'] += ['policy/MLPTorso.hidden_sizes=(4,)']
FIRST_FORMATS = {'sac_lagrangian': 2, 'safe_iql': 2}  # Of those that format 1 lacks.
LAST = ['Experiment.loggers=[]', 'Experiment.checkpoints_kept=1']
RULES = ('groove', 'ta_lpg')


def behaviour(name):
  """A few numbers that depend on all that a run learned, and on no random draw."""
  if name in RULES:
    return [float(np.sum(x**2)) for x in jax.tree.leaves(load_rule(name).weights)]
  policy = acmelike.load_policy(name, sample_actions=False, safe=name == 'cpo')

  def observation(t):
    def wave(spec):
      if spec.dtype.kind != 'f':
        return np.full(spec.shape, 7 * t) % (spec.maximum + 1)
      return 3 * np.sin(t * np.arange(1, np.prod(spec.shape) + 1)).reshape(spec.shape)

    return jax.tree.map(wave, policy.spec.observations)

  actions = [policy(observation(t), reward=t % 2, cost=t % 2) for t in range(12)]
  return np.ravel(actions).tolist()


def main():
  archive = pathlib.Path(__file__).resolve().with_name(f'format-{files.FORMAT_VERSION}')
  with tempfile.TemporaryDirectory() as folder:
    os.chdir(folder)
    expected = {}
    if archive.with_suffix('.zip').exists():
      shutil.unpack_archive(archive.with_suffix('.zip'))
      expected = json.loads(pathlib.Path('expected.json').read_text())
    else:
      acmelike.collect('random', 'data-v0', env='Pendulum', episodes=3)
    for name in RUNS.keys() - expected.keys():
      acmelike.train(name, [*RUNS[name], *LAST], run_dir=name)
      record = json.loads(pathlib.Path(name, 'run.json').read_text())
      files.write_json(pathlib.Path(name, 'run.json'), record | {'import_paths': []})
      pathlib.Path(name, 'curves.png').unlink(missing_ok=True)
      expected[name] = behaviour(name)
    pathlib.Path('expected.json').write_text(json.dumps(expected))
    shutil.make_archive(str(archive), 'zip')


if __name__ == '__main__':
  main()
