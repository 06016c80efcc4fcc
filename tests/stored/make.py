"""Stores small runs in the present format: python -m tests.stored.make

Run it once for each new format. An archive that exists is never made again.
"""

import json
import os
import pathlib
import shutil
import tempfile

import jax
import numpy as np

import acmelike
from acmelike.experiment import files, load_rule

QUICK = ['Evaluator.episodes=4', 'Evaluator.every=1e6', 'MLPTorso.hidden_sizes=(4,)']
REPLAY = ['STEPS=160', '{}Table.min_size=50', '{}Table.max_size=100']
OFFLINE = [*QUICK, "DATASET='data-v0'", 'STEPS=4']
RUNS = {
  'cpo': [
    *QUICK,
    'STEPS=800',
    'NUM_ENVS=2',
    'SequenceAdder.sequence_length=200',
    'COST_LIMIT=1e3',
  ],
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
  'groove': [
    'STEPS=2',
    'NUM_ENVS=2',
    "ENV='grid:tiny'",
    'MetaGradientSource.num_agents=2',
    'ReplaySampler.size=6',
    'UpdateRule.hidden_size=4',
    'LifetimeEvaluator.levels=2',
    'LifetimeEvaluator.baseline=None',
  ],
}


def behaviour(name):
  """A few numbers that depend on all that a run learned, and on no random draw."""
  if name == 'groove':
    return [float(np.sum(x**2)) for x in jax.tree.leaves(load_rule(name).weights)]
  policy = acmelike.load_policy(name, sample_actions=False, safe=name == 'cpo')

  def observation(t):
    def wave(spec):
      return 3 * np.sin(t * np.arange(1, np.prod(spec.shape) + 1)).reshape(spec.shape)

    return jax.tree.map(wave, policy.spec.observations)

  return np.ravel([policy(observation(t), reward=t % 2) for t in range(12)]).tolist()


def main():
  archive = pathlib.Path(__file__).resolve().with_name(f'format-{files.FORMAT_VERSION}')
  if archive.with_suffix('.zip').exists():
    raise SystemExit(f'{archive}.zip exists.')
  with tempfile.TemporaryDirectory() as folder:
    os.chdir(folder)
    acmelike.collect('random', 'data-v0', env='Pendulum', episodes=3)
    for name, bindings in RUNS.items():
      last = ['Experiment.loggers=[]', 'Experiment.checkpoints_kept=1']
      acmelike.train(name, [*bindings, *last], run_dir=name)
      record = json.loads(pathlib.Path(name, 'run.json').read_text())
      files.write_json(pathlib.Path(name, 'run.json'), record | {'import_paths': []})
      pathlib.Path(name, 'curves.png').unlink(missing_ok=True)
    for path in pathlib.Path().rglob('commit_success.txt'):  # Orbax's names a path.
      path.write_text('')
    expected = {name: behaviour(name) for name in RUNS}
    pathlib.Path('expected.json').write_text(json.dumps(expected))
    shutil.make_archive(str(archive), 'zip')


if __name__ == '__main__':
  main()
