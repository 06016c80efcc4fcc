"""Each mistake ends with status 2 and a few lines, and leaves no run behind."""

import re
import subprocess

import gin
import pytest

from acmelike import testing
from tests import commands

CPO, PPO = 'gin/cpo.gin', 'gin/ppo.gin'


@gin.configurable
def plain_learner(policy, rate):
  return testing.Drift(policy, rate)


@pytest.fixture
def refused(cli, tmp_path, monkeypatch):
  monkeypatch.chdir(tmp_path)

  def check(arguments, message):
    status, out, err = cli(*arguments)
    assert (status, out) == (2, '')
    assert re.search(message, err), err
    assert len(err.splitlines()) <= 4, err
    assert not (tmp_path / 'runs').exists()

  return check


@pytest.mark.parametrize(
  ('recipe', 'bindings', 'message'),
  [
    ('gin/cop.gin', [], r"no gin file 'gin/cop.gin'. Did you mean 'gin/cpo.gin'"),
    ('.', [], 'is a folder'),
    ('gin/with/video.gin', [], 'name no agent'),
    (
      'gin/base/on_policy.gin',
      [],
      r'on_policy.gin, line \d+: The macro STEPS is never set',
    ),
    (CPO, ['CPOLerner.cost_limit=3'], "Did you mean 'CPOLearner'"),
    (
      CPO,
      ['CPOLearner.cost_limt=3'],
      "no parameter 'cost_limt'. Did you mean 'cost_limit'",
    ),
    (CPO, ['Phase.learner=@PPOLerner'], "Did you mean 'PPOLearner'"),
    (CPO, ['COST_LIMT=3'], "no macro COST_LIMT. Did you mean 'COST_LIMIT'"),
    (CPO, ['STEPS=%STEP'], "STEP is never set. Did you mean 'STEPS'"),
    (CPO, ['A=%STEPS', 'STEPS=%A'], 'refers to itself'),
    (CPO, ["ENV='PointCircel'"], "Did you mean 'PointCircle'"),
    (CPO, ['ENV=PointGather'], 'A string needs quotes'),
    (CPO, ['STEPS=(1'], 'not closed'),
    (CPO, ['import no_such_module'], 'Cannot import no_such_module'),
    (CPO, ['costs/GAE.discount=0.9'], "scope 'costs'. Did you mean 'cost'"),
    (CPO, ['PPOLearner.num_epochs=3'], 'no effect: this run has no PPOLearner'),
    (CPO, ['optax.adam.learning_rate=0.1'], 'passes its own learning_rate'),
    (
      CPO,
      ['CPOLearner.cost_limit=3', 'COST_LIMIT=2'],
      'CPOLearner.cost_limit is bound to 3',
    ),
    (CPO, ['STEPS=2e5', 'Phase.steps=1e5', "ENV='PointGoal'"], 'STEPS has no effect'),
    (commands.TINY, ['PPOLearner.num_epochs=3', 'ENV=@Treadmill'], 'has no PPOLearner'),
    (
      commands.TINY,
      ['Queue.max_size=8', 'STEPS=32'],
      'before the table has its first batch',
    ),
    (commands.TINY, ['Phase.learner=@plain_learner'], r"needs bindings for \['rate'\]"),
    (PPO, ['COST_LIMIT=2'], 'has no macro COST_LIMIT'),
    (
      CPO,
      ["STEPS='many'"],
      "Phase.steps must be a whole number of at least 1, but is 'many'",
    ),
    (CPO, ['NUM_ENVS=0'], 'num_envs must be a whole number of at least 1, but is 0'),
    (CPO, ['COST_LIMIT=-1'], 'cost_limit must be a finite number of at least 0'),
    (CPO, ['cost/GAE.discount=1.5'], "from 0 to 1, but is 1.5. .In the scope 'cost'"),
    (CPO, ['MLPTorso.hidden_sizes=64'], 'hidden_sizes must be a list'),
    (CPO, ["optax.adam.eps='tiny'"], "adam.eps must be a finite number, but is 'tiny'"),
    (CPO, ['PolicyNetwork.normalize_observations=true'], 'Write True, not true'),
    (
      CPO,
      ['TrustRegion.line_search=@BacktrackingLineSearch'],
      r'write @BacktrackingLineSearch\(\)',
    ),
    (CPO, ['Phase.learner=@CPOLearner()'], 'without parentheses'),
    (CPO, ['PolicyNetwork.torso=@MLPTorso()'], 'without parentheses'),
    (CPO, ['Phase.table=@GAE'], 'Phase.table constructs must be an instance of Table'),
    (PPO, ['Phase.learner=@CPOLearner'], 'CPOLearner.cost_limit must be bound'),
    (
      PPO,
      ['PPOLearner.num_minibatches=7'],
      'num_minibatches = 7 does not divide the batch of 512',
    ),
    (PPO, ['STEPS=100'], 'less than one iteration, which takes 512 steps'),
    (CPO, ["ENV='CartPole'"], 'CPOLearner needs an environment with costs'),
    (commands.TINY, ["Experiment.init_from='nowhere'"], 'nowhere holds no run'),
    (commands.TINY, ["ENV='tests.fakes.LineWalk'"], 'Unknown environment'),
    (
      commands.TINY,
      ['Experiment.video=@VideoRecorder()'],
      'needs an environment with a render',
    ),
  ],
)
def test_bad_settings(refused, recipe, bindings, message):
  refused(commands.flags(*bindings, files=[recipe]), message)


@pytest.mark.parametrize(
  ('content', 'message'),
  [
    (
      b"include 'gin/cpo.gin'\n\nSTEPS 5\n",
      r'mine.gin, line 3: This is not valid gin.*\n +STEPS 5',
    ),
    (
      b"include 'gin/cpo.gin'\nGAE.lamda_ = 1\n",
      "line 2: GAE has no parameter 'lamda_'",
    ),
    (b"\nENV = 'Point\n", 'mine.gin, line 2'),
    (b'STEPS = 2 * 1000\n', 'mine.gin, line 1'),
    (b"include 'mine.gin'\n", 'line 1: mine.gin includes itself'),
    (
      b"include 'gin/cpo.gn'\n",
      "line 1: There is no gin file.*Did you mean 'gin/cpo.gin'",
    ),
    (b'from __gin__ import dynamic_registration\n', 'not supported'),
    (b'', 'name no agent'),
    (b'\x89PNG\0\0', 'not a text file'),
    pytest.param(b'A = ' + b'[' * 5000, 'mine.gin, line 1', id='deep'),
    pytest.param(b'#' * (2**20 + 1), 'over 1 MiB', id='large'),
  ],
)
def test_bad_files(refused, tmp_path, content, message):
  (tmp_path / 'mine.gin').write_bytes(content)
  refused(commands.flags(files=['mine.gin']), message)


@pytest.mark.parametrize(
  ('arguments', 'message'),
  [
    (['trian'], "Did you mean 'train'"),
    (['train'], 'Name a recipe'),
    (['train', '--gin_file=gin/cpo.gin'], "Did you mean '--gin_files'"),
    (['train', '--seed=one'], 'invalid int value'),
    ([*commands.flags(), '--seed=-1'], 'seed must be a whole number of at least 0'),
    (['evaluate', 'nowhere'], 'nowhere holds no run'),
  ],
)
def test_bad_commands(refused, arguments, message):
  refused(arguments, message)


def test_a_run_directory_that_cannot_be_written_or_has_others_files(refused, tmp_path):
  (tmp_path / 'metrics.jsonl').write_text('mine')
  refused(commands.flags(run_dir='metrics.jsonl'), 'Cannot write to the run directory')
  refused(
    commands.flags(run_dir='metrics.jsonl/run'), 'Cannot write to the run directory'
  )
  refused(
    commands.flags(run_dir='.'), 'has metrics.jsonl, which a new one would overwrite'
  )
  assert (tmp_path / 'metrics.jsonl').read_text() == 'mine'


@pytest.mark.parametrize(
  ('extra', 'message'),
  [
    (['--gin_bindings=Drift.rate=0.5'], 'Drift.rate: 0.01 there, 0.5 here'),
    (['--seed=3'], 'Experiment.seed: 0 there, 3 here'),
    (['--gin_bindings=STEPS=320'], r'STEPS \(it may only grow\): 640 there, 320 here'),
  ],
)
def test_a_run_with_other_settings_is_left_alone(refused, finished, extra, message):
  before = commands.contents(finished)
  refused([*commands.flags(run_dir=finished), *extra], message)
  assert commands.contents(finished) == before


def test_the_script_exits_with_the_status_and_no_traceback(tmp_path):
  script = [
    commands.command()[0],
    commands.ROOT / 'examples' / 'run.py',
    '--gin_files=gin/cop.gin',
  ]
  done = subprocess.run(script, capture_output=True, text=True, cwd=tmp_path)
  assert (done.returncode, done.stdout, len(done.stderr.splitlines())) == (2, '', 1)
