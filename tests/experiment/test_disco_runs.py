"""Runs of gin/disco.gin."""

import numpy as np
import pytest

import acmelike
from acmelike.errors import UsageError
from benchmarks.resume import outcome
from benchmarks.workloads import random_disco
from tests import commands

SMALL = ['STEPS=160', 'NUM_ENVS=2', 'SequenceAdder.sequence_length=8']
SMALL += ['UniformTable.batch_size=2', 'UniformTable.min_size=2']
SMALL += ['Phase.updates_per_iteration=1', 'MLPTorso.hidden_sizes=(4,)']
SMALL += ['Evaluator.episodes=2', 'Evaluator.every=80']


def stop_halfway(report):
  if report.row['steps'] == 80:
    report.stop('to be resumed')


@pytest.mark.parametrize(
  'recipe', ['disco', pytest.param('disco_minatar', marks=pytest.mark.slow)]
)
def test_a_run_needs_the_file_only_to_train(tmp_path, recipe):
  pytest.importorskip('gymnax' if 'minatar' in recipe else 'jax')
  bindings, run = [*SMALL, random_disco.binding(tmp_path)], tmp_path / 'run'
  summary = acmelike.train(f'gin/{recipe}.gin', bindings, run_dir=run)
  assert summary['updates'] == 10 and commands.rows(run)[-1]['learner/z_loss'] > 0
  (tmp_path / 'random_disco.npz').unlink()
  policy = acmelike.load_policy(run)
  assert policy(policy.spec.observations.generate_value()) in (0, 1, 2)
  assert acmelike.evaluate(run)['eval/return'] == summary['eval/return']
  acmelike.export(run, tmp_path / 'policy.jax')


@pytest.mark.slow
def test_a_run_resumes_exactly_with_the_rule_that_it_began_with(tmp_path):
  bindings = [*SMALL, random_disco.binding(tmp_path)]
  whole, parts = tmp_path / 'whole', tmp_path / 'parts'
  acmelike.train('gin/disco.gin', bindings, run_dir=whole)
  first = acmelike.train(
    'gin/disco.gin', bindings, run_dir=parts, callbacks=stop_halfway
  )
  others = {name: -x for name, x in random_disco.arrays().items()}
  np.savez(tmp_path / 'random_disco.npz', **others)
  assert (first['steps'], acmelike.train(run_dir=parts)['steps']) == (80, 160)
  assert outcome(parts) == outcome(whole)


@pytest.mark.parametrize(
  ('binding', 'words'),
  [
    ('WEIGHTS=None', 'needs its published weights'),
    ("ENV='Pendulum'", 'one discrete action'),
    ('Phase.actor=@FeedForwardActor', '@LogitsActor'),
  ],
)
def test_mistakes_are_refused_before_training(tmp_path, binding, words):
  bindings = [*SMALL, random_disco.binding(tmp_path), binding]
  with pytest.raises(UsageError, match=words):
    acmelike.train('gin/disco.gin', bindings, run_dir=tmp_path / 'run')
  assert not (tmp_path / 'run' / 'metrics.jsonl').exists()


@pytest.mark.slow
def test_the_published_rule_learns_cartpole(tmp_path, real_data, optimized):
  weights = f'WEIGHTS={str(real_data / "disco" / "disco_103.npz")!r}'
  summary = acmelike.train('gin/disco.gin', [weights, 'STEPS=1e5'], run_dir=tmp_path)
  assert summary['eval/return'] > 400
