"""Tasks whose spaces format 1 read otherwise, and the making of its runs on them.

format-1-spaces.zip came from importing this module and calling `main`, with the last
release of format 1 first on the path.
"""

import json
import os
import pathlib
import shutil
import tempfile

import gin
import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from dm_env import specs
from gymnasium.spaces import Box, Dict

import acmelike
from acmelike import core

BOARD, STACK, GREY = (3, 3, 2), (2, 4, 4, 3), (32, 32)
ARCHIVE = pathlib.Path(__file__).resolve().with_name('format-1-spaces.zip')


class Simulator(gymnasium.Env):
  observation_space = Dict(
    board=Box(0, 1, BOARD, np.uint8),
    frames=Box(0, 255, STACK, np.uint8),
    sensors=Box(0, 30, (2,)),
  )

  def __init__(self, whole):
    self.action_space = Box(0, 3, (2,), np.int8) if whole else Box(-1e10, 1e10, (2,))
    if whole:
      self.observation_space = Dict(**self.observation_space, grey=Box(0, 1, GREY))

  def reset(self, *, seed=None, options=None):
    self.observation_space.seed(seed)
    return self.step(None)[0], {}

  def step(self, action):
    seen = self.observation_space.sample()
    seen['sensors'][1] = 21
    return seen, float(seen['board'][0, 0, 0]), False, False, {}


class Compiled:
  def observation_spec(self):
    return {
      'board': specs.BoundedArray(BOARD, np.uint8, 1, [2, 9]),
      'frames': specs.Array(STACK, np.uint8),
      'grey': specs.BoundedArray(GREY, np.float32, 0, 255),
    }

  def action_spec(self):
    return specs.BoundedArray((2,), np.float32, -1e10, 1e10)

  def cost_spec(self):
    return None

  def reset(self, key):
    shapes = {'board': BOARD, 'frames': STACK}
    seen = {k: jax.random.randint(key, x, 1, 3, jnp.uint8) for k, x in shapes.items()}
    return jnp.zeros(()), core.restart(seen | {'grey': jnp.ones(GREY)})

  def step(self, state, action, key):
    return state, core.transition(1.0, self.reset(key)[1].observation)


gin.external_configurable(Simulator, 'StoredSimulator')
gin.external_configurable(Compiled, 'StoredCompiled')

_ONLINE = ['NUM_ENVS=2', 'make_environment.time_limit=4', 'Evaluator.episodes=2']
_HOST = [*_ONLINE, 'ENV=@StoredSimulator', 'make_environment.num_workers=0']
_REPLAY = ['STEPS=16', 'UniformTable.min_size=8', 'UniformTable.max_size=16']
_PPO = ['STEPS=16', 'SequenceAdder.sequence_length=4']
RUNS = {
  'int8': (
    'ppo',
    *_HOST,
    *_PPO,
    "make_environment.kwargs={'whole': True}",
    'PolicyNetwork.normalize_observations=True',
    'REPEAT=2',
    'make_environment.action_repeat=%REPEAT',
  ),
  'huge': ('sac', *_HOST, *_REPLAY, "make_environment.kwargs={'whole': False}"),
  'compiled': ('ppo', *_ONLINE, *_PPO, 'ENV=@StoredCompiled'),
  'log': ('bc', "DATASET='log-v0'", 'STEPS=4', 'Experiment.value_estimator=None'),
}


def behaviour(name):
  policy, rng = acmelike.load_policy(name), np.random.default_rng(0)

  def observe(spec):
    if len(spec.shape) == 1:
      return [rng.uniform(0, 30), rng.choice([21, 21.0005, 21.1])]
    return rng.integers(0, 2, spec.shape) + (name == 'compiled')

  seen = [jax.tree.map(observe, policy.spec.observations) for _ in range(12)]
  return np.ravel([policy(x) for x in seen]).tolist()


def main():
  if ARCHIVE.exists():
    raise SystemExit(f'{ARCHIVE} exists.')
  small = ['MLPTorso.hidden_sizes=(4,)', 'ConvTorso.layers=[(2, 1, 1)]']
  small += ['ConvTorso.output_size=4', 'Evaluator.every=1e6']
  small += ['Experiment.loggers=[]', 'Experiment.checkpoints_kept=1']
  with tempfile.TemporaryDirectory() as folder:
    os.chdir(folder)
    for name, (recipe, *bindings) in RUNS.items():
      if name == 'log':
        acmelike.collect('huge', 'log-v0', episodes=4, sample_actions=True)
      acmelike.train(recipe, [*small, *bindings], run_dir=name)
      record = pathlib.Path(name, 'run.json')
      record.write_text(
        json.dumps(json.loads(record.read_text()) | {'import_paths': []})
      )
      pathlib.Path(name, 'curves.png').unlink(missing_ok=True)
    for path in pathlib.Path().rglob('commit_success.txt'):  # Orbax's names a path.
      path.write_text('')
    expected = {name: behaviour(name) for name in RUNS}
    pathlib.Path('expected.json').write_text(json.dumps(expected))
    shutil.make_archive(str(ARCHIVE.with_suffix('')), 'zip')
