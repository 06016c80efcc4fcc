"""A run on a streamed dataset is, bit for bit, the run on that dataset in memory.

With the shipped compiler options, that is. Without them, XLA may round differently.
"""

import json
import shutil

import jax
import numpy as np
import pytest

import acmelike
from acmelike.datasets import spilling
from acmelike.errors import Interrupted, UsageError
from acmelike.experiment.runner import Runner
from acmelike.experiment.settings import configured_experiment
from acmelike.replay import UniformTable
from acmelike.runs.configuration import configured
from acmelike.sources import streaming
from acmelike.utils import limits
from benchmarks.resume import outcome
from tests import commands

pytest.importorskip('fcntl', reason='Windows cannot stream')

SMALL = ['MLPTorso.hidden_sizes=(8,)', 'DatasetTable.batch_size=16', 'STEPS=200']
SMALL += ['Experiment.report_every=50', 'Experiment.loggers=[]']
SMALL += ['Evaluator.pure_episodes=2']
NO_ESTIMATE = 'Experiment.value_estimator=None'


@acmelike.component
class ArrayTable(UniformTable):
  dataset: object = None


@acmelike.component
class CountingTable(ArrayTable):
  def __post_init__(self):
    len(jax.tree.leaves(self.dataset)[0])


@pytest.fixture
def train(tmp_path, monkeypatch):
  """Trains on 40 episodes of Pendulum's shapes, in a folder of that name."""
  monkeypatch.setattr(spilling, 'BLOCK_BYTES', 2**12)
  monkeypatch.setattr(streaming, 'SHARD_BYTES', 2**12)
  monkeypatch.setattr('acmelike.datasets.items._MOST_CHUNK_STEPS', 256)
  monkeypatch.setenv('XDG_CACHE_HOME', str(tmp_path))
  values = np.random.default_rng(0).uniform(-1, 1, (1200, 6))
  np.savez(
    tmp_path / 'log.npz',
    obs=values[:, :3],
    action=values[:, 3],
    reward=values[:, 4],
    cost=1.0 * (values[:, 5] > 0.5),
    timeout=np.arange(1200) % 30 == 29,
  )

  def run(name, recipe, *more):
    bindings = [*SMALL, f'DATASET={str(tmp_path / "log.npz")!r}', *more]
    files = [f'gin/{x}.gin' for x in recipe.split('+')]
    return acmelike.train(files, bindings, run_dir=tmp_path / name)

  return run


@pytest.fixture
def unforeseen(monkeypatch):
  """Counts the batches that the learner had to wait for."""
  calls, call = [], jax.pure_callback

  def counting(read, *args, **kwargs):
    return call(lambda slots: calls.append(1) or read(slots), *args, **kwargs)

  monkeypatch.setattr(jax, 'pure_callback', counting)
  return calls


def assert_same_run(ours, theirs):
  assert outcome(ours) == outcome(theirs)
  records = [json.loads((x / 'run.json').read_text()) for x in (ours, theirs)]
  assert records[0]['dataset_fingerprint'] == records[1]['dataset_fingerprint']


def test_it_streams_when_memory_is_short_and_resumes_either_way(
  train, tmp_path, monkeypatch, capsys, unforeseen, optimized
):
  whole = train('whole', 'iql', NO_ESTIMATE)
  assert not (tmp_path / 'acmelike/datasets').exists()
  stops, run_chunk = [70, 133], Runner._run_chunk

  def stop_when_due(runner, at_most):
    if stops and runner.counts().updates == stops[0]:
      stops.pop(0)
      raise Interrupted
    run_chunk(runner, min([at_most, *(x - runner.counts().updates for x in stops)]))

  monkeypatch.setattr(Runner, '_run_chunk', stop_when_due)
  with monkeypatch.context() as patch:
    patch.setattr(limits, 'available_memory', lambda: 10_000)
    patch.setattr(Runner, 'check_fits', lambda _: None)  # The learner would not.
    for words in ('so it is streamed', 'Using the shards'):
      capsys.readouterr()
      with pytest.raises(Interrupted):
        train('cut', 'iql', NO_ESTIMATE)
      assert words in (said := capsys.readouterr().err)
  assert 'Writing' not in said and 'at update 70' in said
  assert len(list(tmp_path.glob('acmelike/datasets/*/items-*/*.bin'))) > 4
  shutil.rmtree(tmp_path / 'acmelike')
  cut = train('cut', 'iql', NO_ESTIMATE, 'Dataset.stream=False')
  assert_same_run(tmp_path / 'cut', tmp_path / 'whole')
  assert 'validation/critic_loss' in cut and cut['dataset'] == whole['dataset']
  assert not unforeseen


ONLINE = ["ENV='Pendulum'", 'OFFLINE_STEPS=50', 'UniformTable.min_size=50', 'STEPS=400']
ONLINE += ['Evaluator.episodes=1', 'Evaluator.every=1e6', 'UniformTable.max_size=500']
ESTIMATE = ['FittedQEvaluator.updates=20', 'FittedQEvaluator.width=8']


@pytest.mark.slow
@pytest.mark.filterwarnings('ignore:The (policy|logged|logs)')
@pytest.mark.parametrize(
  'recipe, bindings',
  [
    ('bc', ESTIMATE),
    ('td3_bc', [NO_ESTIMATE, 'NStepAdder.n=3', 'Dataset.top_share=0.5']),
    ('safe_iql', [*ESTIMATE, 'COST_LIMIT=7', 'policy/MLPTorso.hidden_sizes=(8,)']),
    ('iql_finetune', ONLINE),
    ('iql_finetune', [*ONLINE, "ENV='gymnasium:Pendulum-v1'"]),
    ('bc+with/devices', [NO_ESTIMATE, 'Devices.count=2']),
  ],
  ids=['bc', 'td3_bc', 'safe_iql', 'online', 'online on the host', 'devices'],
)
def test_other_recipes(train, tmp_path, unforeseen, optimized, recipe, bindings):
  train('whole', recipe, *bindings)
  train('streamed', recipe, *bindings, 'Dataset.stream=True')
  assert_same_run(tmp_path / 'streamed', tmp_path / 'whole')
  assert list(tmp_path.glob('acmelike/datasets/*/items-*'))
  if 'devices' not in recipe:  # At most those after a replay buffer's warm-up.
    assert len(unforeseen) <= 60 * ('finetune' in recipe)
  if ESTIMATE[0] in bindings:
    last = commands.rows(tmp_path / 'streamed')[-1]
    assert 'eval/policy_episode_cost' in last
    again = acmelike.evaluate(tmp_path / 'streamed')
    assert again['eval/policy_episode_cost'] == last['eval/policy_episode_cost']


def test_shards_belong_to_their_seed_and_adder(train, tmp_path):
  def first_item(*more):
    bindings = [f'DATASET={str(tmp_path / "log.npz")!r}', 'Dataset.stream=True', *more]
    with configured(['gin/iql.gin'], bindings):
      experiment = configured_experiment()
      items = experiment.phase.build(experiment.load_data()).loop.table.dataset
    return items.shards.read(0)

  plain = first_item()
  assert first_item('NStepAdder.discount=0.5').discount == 0.5 != plain.discount
  assert first_item('Experiment.seed=1').reward != plain.reward  # By its own scale.


@pytest.mark.parametrize(
  'recipe, binding, words',
  [
    ('pgd', 'STEPS=9', r'DenoisingLearner \(Phase.learner\) takes a whole dataset'),
    ('iql+with/reverb', 'STEPS=9', r'ReverbTable .*gin/with/reverb.gin'),
    ('bc', 'Phase.table=@ArrayTable', r'ArrayTable \(Phase.table\) needs it in memory'),
    ('bc', 'Phase.table=@CountingTable', r'CountingTable \(Phase.table\) needs it'),
  ],
)
def test_what_cannot_stream_is_refused_by_name(train, recipe, binding, words):
  with pytest.raises(UsageError, match=words):
    train('run', recipe, binding, 'Dataset.stream=True')


def test_too_large_for_a_recipe_that_cannot_stream(train, tmp_path, monkeypatch):
  monkeypatch.setattr(limits, 'available_memory', lambda: 10_000)
  with pytest.raises(UsageError, match='does not fit in memory') as caught:
    train('run', 'pgd')
  assert 'not streamed from disk, since DenoisingLearner' in caught.value.__notes__[0]
  assert not (tmp_path / 'acmelike/datasets').exists()
