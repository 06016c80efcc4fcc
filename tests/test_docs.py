"""Runs each page's `sh` and `python` blocks in order, with every recipe made small.

A block whose first line is a comment with a file's name is saved as that file.
"""

import gzip
import pathlib
import re
import shlex
import shutil
import sys

import numpy as np
import pytest

import acmelike
from acmelike.config import recipe_files
from tests import commands

PAGES = {
  x.name: x for x in (commands.ROOT / 'README.md', *commands.ROOT.glob('docs/*.md'))
}
BLOCK = re.compile(r'^```(sh|python|gin)\n(.*?)^```', re.DOTALL | re.MULTILINE)
EXTRAS = {
  'README.md': ['onnx'],
  'constrained-rl.md': ['gymnasium'],
  'export.md': ['onnxruntime'],
  'memory.md': ['xminigrid'],
  'own-environment.md': ['mujoco'],
  'own-parts.md': ['dm_control'],
}

QUICK = ['Evaluator.episodes=2', 'Evaluator.every=1e6', 'MLPTorso.hidden_sizes=(8,)']
ON_POLICY = [*QUICK, 'STEPS=800', 'NUM_ENVS=2', 'SequenceAdder.sequence_length=200']
OFFLINE = [*QUICK, 'STEPS=12', 'Experiment.value_estimator=None']
MODEL = ['UNet.width=8', 'UNet.num_levels=1', 'TrajectoryModel.length=6']
GUIDED = ['HeunSampler.steps=3', 'GuidedSource.num_windows=8']
RL2 = ['NUM_ENVS=4', 'TaskEvaluator.episodes=2', 'TaskEvaluator.every=1e6']
SMALL = {
  'own_parts': [x for x in ON_POLICY if 'MLPTorso' not in x],
  'dqn': [*QUICK, 'STEPS=320', 'PrioritizedTable.min_size=100'],
  'iql': OFFLINE,
  'idql': [*OFFLINE, 'ResidualNoiseNetwork.width=8'],
  'trajectory_diffusion': ['STEPS=4', 'Dataset.random_steps=4000', *MODEL],
  'pgd': [*OFFLINE, *GUIDED],
  'lpg': ['STEPS=2', 'NUM_ENVS=2', 'LifetimeEvaluator.levels=2'],
  'learned_rule': ['STEPS=1e3', *QUICK[:2]],
  'rl2_bandit': [*RL2, 'STEPS=80'],
  'rl2_xland_9x9': [*RL2, 'STEPS=256', 'Rulesets.count=100', 'TaskEvaluator.trials=2'],
}
SMALL['rl2_xland_9x9'] += ["make_environment.kwargs={'max_steps': 3}"]
SMALL['lpg'] += ['LifetimeEvaluator.baseline=None', 'LifetimeEvaluator.every=9']


def small(recipe, command):
  bindings = SMALL.get(pathlib.Path(recipe).stem, ON_POLICY)
  if 'pgd' in recipe and 'MODEL' in command:
    return [*bindings, 'Dataset.random_steps=4000']
  if 'pgd' in recipe:
    return [*bindings, *MODEL, 'MODEL_STEPS=4']
  if 'devices' in command:
    return [*bindings, 'NUM_ENVS=4']
  if 'boiler' in command:  # On the host, so small a run could pay for no test.
    test = ['SafePolicySelector.episodes=40', 'SafePolicySelector.max_episode_cost=2e3']
    bindings = [*bindings, *test, 'Evaluator.sample_actions=False']
  # So that there is a safe policy to show.
  return bindings + ['COST_LIMIT=1e3'] * ('COST_LIMIT' in command)


def arguments_of(command):
  words = shlex.split(command, comments=True)
  if words[:2] == ['python', 'examples/run.py']:
    words = ['acmelike', 'train', *words[2:]]
  assert words[0] == 'acmelike', f'{command!r} belongs in a `bash` block.'
  if words[1] in ('train', 'sweep'):
    recipe = re.search(r'[\w/]+\.gin', command)[0]
    words += [f'--gin_bindings={binding}' for binding in small(recipe, command)]
  if words[1] == 'sweep':  # One seed of its first recipe.
    others = [x for x in words[3:] if x.endswith('.gin') and x[0] != '-']
    assert all(map(recipe_files.find, others))
    words = [x for x in words if x not in others] + ['--seeds=1', '--jobs=1']
  counts = [before in ('--steps', '--episodes') for before in words]
  return [
    '60' if is_count else x for is_count, x in zip(counts, words[1:], strict=False)
  ]


@pytest.fixture
def workplace(tmp_path, monkeypatch):
  """With the files that the manual says a reader has."""
  rng = np.random.default_rng(0)
  lines = ['episode,obs_pressure,obs_level,action,reward']
  lines += [','.join(map(str, [n // 20, *rng.random(4)])) for n in range(800)]
  (tmp_path / 'my_logs.csv').write_text(text := '\n'.join(lines))
  (tmp_path / 'logs').mkdir()
  logs = text.replace('obs_level', 'level').replace(',reward', ',obs_flow')
  (tmp_path / 'logs' / 'a.csv.gz').write_bytes(gzip.compress(logs.encode()))
  shutil.copytree(commands.ROOT / 'examples', tmp_path / 'examples')
  monkeypatch.chdir(tmp_path)
  monkeypatch.syspath_prepend(tmp_path)
  monkeypatch.delitem(sys.modules, 'own_parts', raising=False)
  return tmp_path


@pytest.mark.parametrize(
  'page',
  sorted(name for name, x in PAGES.items() if BLOCK.search(x.read_text('utf-8'))),
)
def test_a_page_runs(page, cli, workplace, finished, monkeypatch, request):
  for module in EXTRAS.get(page, ()):
    pytest.importorskip(module)
  if page == 'scaling.md':
    request.getfixturevalue('reverb')
  shutil.copytree(finished, workplace / 'runs' / 'my_run')

  def train(recipe, binding='', **options):
    return whole(recipe, [binding, *small(recipe, binding)], **options)

  whole, names = acmelike.train, {'__name__': 'manual', 'acmelike': acmelike}
  for kind, code in BLOCK.findall(PAGES[page].read_text('utf-8')):
    if file := re.match(r'# (\w+\.(py|gin))\n', code):
      (workplace / file[1]).write_text(code)
    elif kind == 'python' and page != 'own-environment.md':  # It has tests of its own.
      with monkeypatch.context() as patch:
        patch.setattr(acmelike, 'train', train)
        exec(code, names)
    elif kind == 'sh':
      for command in filter(None, code.replace('\\\n', ' ').splitlines()):
        status, _, err = cli(*arguments_of(command))
        assert status == 0, f'{command}\n{err}'


@pytest.mark.parametrize(
  'page', [*PAGES.values(), commands.ROOT / 'BUILD.md'], ids=lambda x: x.name
)
def test_links_lead_somewhere(page):
  for target, anchor in re.findall(
    r'\]\((?!http)([^)#]*)#?([^)]*)\)', page.read_text('utf-8')
  ):
    path = page.parent / target if target else page
    assert path.exists(), target
    if anchor:
      titles = re.findall(r'^#+ (.+)', path.read_text('utf-8').lower(), re.MULTILINE)
      anchors = [re.sub(r'[^a-z0-9_ -]', '', x).replace(' ', '-') for x in titles]
      assert anchor in anchors, f'{target}#{anchor}'
