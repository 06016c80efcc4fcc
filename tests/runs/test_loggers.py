import json
import subprocess

import pytest

import acmelike
from acmelike.errors import UsageError
from benchmarks.resume import outcome
from tests import commands
from tests.scaling.network import hosts


@acmelike.component
class Flaky:
  fails_in: str

  def open(self, run_dir, first_step):
    self._may_fail('open')
    return self

  def write(self, step, row):
    row.clear()
    self._may_fail('write')

  def close(self):
    self._may_fail('close')

  def _may_fail(self, method):
    if self.fails_in == 'settings':
      raise UsageError('Bad settings.')
    if method == self.fails_in:
      raise ConnectionError('gone')


@pytest.mark.parametrize('method', ['open', 'write', 'close'])
def test_a_logger_that_fails_does_not_end_training(finished, tmp_path, method):
  bindings = ['Experiment.loggers=[@Flaky()]', f'Flaky.fails_in={method!r}']
  with pytest.warns(UserWarning, match='Flaky failed .ConnectionError: gone') as shown:
    acmelike.train(commands.TINY, bindings, run_dir=tmp_path / 'run')
  assert sum('Flaky failed' in str(warning.message) for warning in shown) == 1
  assert outcome(tmp_path / 'run') == outcome(finished)


def test_a_loggers_bad_setting_is_the_users_mistake(tmp_path):
  bindings = ['Experiment.loggers=[@Flaky()]', "Flaky.fails_in='settings'"]
  with pytest.raises(UsageError, match='Bad settings'):
    acmelike.train(commands.TINY, bindings, run_dir=tmp_path)


def wandb_records(path):
  """From an offline run's log, whose blocks of 32 KiB hold records in pieces."""
  from wandb.proto.wandb_internal_pb2 import Record

  data, at, pieces = path.read_bytes(), 7, b''
  while at + 7 <= len(data):
    size, kind = int.from_bytes(data[at + 4 : at + 6], 'little'), data[at + 6]
    pieces, at = pieces + data[at + 7 : at + 7 + size], at + 7 + size
    if kind in (1, 4):  # A whole record, or its last piece.
      yield Record.FromString(pieces)
      pieces = b''
    if -at % 2**15 < 7:
      at += -at % 2**15


@pytest.mark.slow
def test_the_real_wandb_client_gets_one_run_across_a_resume(tmp_path, monkeypatch):
  pytest.importorskip('wandb')
  monkeypatch.setenv('HOME', str(tmp_path))
  names = {'project': 'p', 'team': 't', 'group': 'g', 'name': 'n', 'job_type': 'j'}
  bindings = [f'WandbLogger.{k}={v!r}' for k, v in names.items()]
  bindings += ["WandbLogger.mode='offline'", "ENV='CartPole'", 'Evaluator.every=1e6']
  files, run_dir = (
    [commands.TINY, 'gin/with/wandb.gin', 'gin/with/video.gin'],
    tmp_path / 'r',
  )
  twice = (
    f'import acmelike\nfor steps in (64, 128): acmelike.train({files}, '
    f'[*{bindings}, f"STEPS={{steps}}"], run_dir={str(run_dir)!r})'
  )
  with hosts(1) as (host,):
    process = host.start(commands.command()[0], '-c', twice)
    err = process.communicate(timeout=300)[1]
    assert (process.returncode, 'failed' in err) == (0, False), err

  logs = sorted(run_dir.glob('wandb/offline-*/*.wandb'))
  records = [record for log in logs for record in wandb_records(log)]
  first, second = (x.run for x in records if x.HasField('run'))
  assert first.run_id == second.run_id
  given = (
    first.project,
    first.entity,
    first.run_group,
    first.display_name,
    first.job_type,
  )
  assert given == tuple(names.values())
  config = {x.key: json.loads(x.value_json) for x in second.config.update}
  assert (config['STEPS'], config['Drift']['rate']) == (128, 0.01)
  rows = [
    {x.key or '.'.join(x.nested_key): json.loads(x.value_json) for x in r.history.item}
    for r in records
    if r.HasField('history')
  ]
  for sent, kept in zip(rows, commands.rows(run_dir), strict=True):
    assert sent.items() >= {**kept, '_step': kept['steps']}.items()
  assert len(list(run_dir.glob('wandb/offline-*/files/media/videos/*.mp4'))) == 3


def test_a_run_records_each_commit_that_it_trained_at(tmp_path, monkeypatch):
  def git(*arguments):
    command = ['git', '-c', 'user.name=x', '-c', 'user.email=x@example.com', *arguments]
    return subprocess.check_output(command, text=True).strip()

  def train(steps):
    return acmelike.train(commands.TINY, f'STEPS={steps}', run_dir='run')['git']

  monkeypatch.chdir(tmp_path)
  assert train(32) == []
  git('init', '-q')
  git('commit', '-q', '--allow-empty', '--no-gpg-sign', '-m', 'first')
  commit = git('rev-parse', 'HEAD')
  assert train(64) == [{'commit': commit, 'clean': True}]  # The run is no change.
  (tmp_path / 'new_learner.py').touch()
  assert train(96) == [{'commit': commit, 'clean': x} for x in (True, False)]
  git('add', 'new_learner.py')
  git('commit', '-q', '--no-gpg-sign', '-m', 'second')
  assert train(128)[-1] == {'commit': git('rev-parse', 'HEAD'), 'clean': False}
