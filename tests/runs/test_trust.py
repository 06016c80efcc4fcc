"""A run from elsewhere runs no code of its own. Each module here leaves a mark."""

import importlib
import json
import os
import pathlib
import py_compile
import shutil
import subprocess
import sys
import time

import pytest

import acmelike
from acmelike.errors import UsageError
from acmelike.experiment.saved_runs import opened
from acmelike.runs import ownership, provenance
from acmelike.runs.configuration import configured
from acmelike.runs.run_directory import RunDirectory
from tests import commands


@pytest.fixture(autouse=True)
def ran(tmp_path, monkeypatch):
  """Tells whether a module has run since the last call, and forgets the modules."""
  monkeypatch.setenv('MARK', str(mark := tmp_path / 'mark'))
  monkeypatch.setenv('XDG_STATE_HOME', str(tmp_path / 'home'))
  monkeypatch.setattr(sys, 'path', ['', *sys.path])  # As in a notebook.

  def call():
    for name in [x for x in sys.modules if x.startswith(('marker', 'archive'))]:
      del sys.modules[name]
    importlib.invalidate_caches()
    found = mark.exists()
    mark.unlink(missing_ok=True)
    return found

  yield call
  call()


@pytest.fixture
def run(_finished, tmp_path):
  """From elsewhere, since this home has no receipt for it."""
  return pathlib.Path(shutil.copytree(_finished, tmp_path / 'archive/run'))


def plant(folder, name='marker'):
  folder.mkdir(parents=True, exist_ok=True)
  (folder / f'{name}.py').write_text(
    "import os\nopen(os.environ['MARK'], 'w').close()\n"
  )


def edit(run, *statements, **record):
  with open(run / 'config.gin', 'a') as file:
    file.write('\n'.join(['', *statements, '']))
  content = json.loads((run / 'run.json').read_text())
  (run / 'run.json').write_text(json.dumps(content | record))


def open_(run):
  with opened(RunDirectory(run)):
    pass


def as_if_trained(run, folder, version):
  """With the module in that folder."""
  plant(folder)
  edit(run, 'import marker', import_paths=[str(folder)], format_version=version)
  if version == 2:
    ownership.remember(RunDirectory(run), [('marker', folder / 'marker.py')])
  else:
    (run / f'tensorboard/events.out.tfevents.{time.time():.6f}').touch()
    time.sleep(0.03)  # A tick of the file system's clock.


WAYS_IN = {
  'load_policy': acmelike.load_policy,
  'evaluate': acmelike.evaluate,
  'export': lambda run, **trust: acmelike.export(run, run / 'out.jax', **trust),
  'collect': lambda run, **trust: acmelike.collect(
    run, run / 'a-v0', episodes=1, **trust
  ),
  'resume': lambda run, **trust: acmelike.train(run_dir=run, **trust),
  'config': lambda run, **trust: acmelike.train(
    run / 'config.gin', run_dir=run, **trust
  ),
  'include': lambda run, **trust: acmelike.train(
    commands.TINY, f"include '{run}/config.gin'", run_dir=run, **trust
  ),
}


@pytest.mark.parametrize('way', WAYS_IN)
def test_no_way_in_runs_its_module_without_trust(run, ran, way):
  plant(run)
  edit(run, 'import marker')
  with pytest.raises(UsageError, match=r'marker\.py.*--trust'):
    WAYS_IN[way](run)
  assert not ran()
  WAYS_IN[way](run, trust=True)
  assert ran()


def test_the_flag_gives_trust(run, ran, cli):
  plant(run)
  edit(run, 'import marker')
  assert (cli('train', f'--run_dir={run}')[0], ran()) == (2, False)
  assert (cli('train', f'--run_dir={run}', '--trust')[0], ran()) == (0, True)


@pytest.mark.parametrize('version', [1, 2])
@pytest.mark.parametrize(
  'statement',
  [
    'import marker',
    'from archive.code import marker',
    "include '../code/more.gin'",
    "ENV = 'gymnasium:marker:Id-v0'",
    "ENV = 'gymnasium:archive.code.marker:Id-v0'",
  ],
)
def test_no_way_of_naming_it_does(run, ran, monkeypatch, tmp_path, statement, version):
  plant(code := run.parent / 'code')
  (code / 'more.gin').write_text('import marker')
  paths = [str(code), '.', '/proc/self/cwd']
  edit(run, statement, import_paths=paths, format_version=version)
  monkeypatch.chdir(code)
  monkeypatch.syspath_prepend(tmp_path)
  with pytest.raises(UsageError, match='--trust'):
    acmelike.evaluate(run)
  assert not ran()


@pytest.mark.parametrize(
  'statements',
  [
    ['import this'],
    ['import marker.__main__'],
    ["ENV = 'gymnasium:this:Id-v0'"],
    ["make_environment.kwargs = {'hook': [%HOOK]}", "HOOK = 'os:getcwd'"],
    ["RayWorkers.actor_options = {'runtime_env': {'py_executable': 'true'}}"],
    ["ENV = 'gymnasium:CartPole-v1'", "make_environment.python = 'true'"],
  ],
)
def test_it_may_not_command_installed_code(run, statements):
  edit(run, *statements)
  with pytest.raises(UsageError, match='--trust'):
    acmelike.train(run_dir=run)


@pytest.mark.parametrize('is_own', [False, True])
@pytest.mark.parametrize('role', ['opened', 'resumed', 'init_from', 'model_from'])
def test_a_stray_file_is_no_optional_library(run, ran, monkeypatch, is_own, role):
  if is_own:
    ownership.remember(RunDirectory(run), [])
  plant(run)
  monkeypatch.chdir(run)
  arguments = {
    'opened': [['config.gin']],
    'resumed': [[commands.TINY], [], RunDirectory(run)],
  }
  with configured(
    *arguments.get(role, [[commands.TINY], [f"Experiment.{role} = '.'"]])
  ):
    with pytest.raises(ImportError):
      importlib.import_module('marker')
    worker = subprocess.run(
      [sys.executable, '-c', 'import marker'], capture_output=True
    )
  assert worker.returncode and not ran()


def test_git_runs_nothing_that_came_with_it(run, ran, monkeypatch):
  monkeypatch.chdir(run)
  for words in 'init', 'add .', '-c user.name=a -c user.email=a@a commit -m a':
    subprocess.run(['git', *words.split()], capture_output=True, check=True)
  subprocess.run(['git', 'config', 'core.fsmonitor', 'touch "$MARK"'], check=True)
  with opened(RunDirectory(run)):
    assert provenance.present_commit()
  assert not ran()


def test_a_module_on_the_users_path_needs_no_trust(run, ran, monkeypatch, tmp_path):
  plant(tmp_path / 'installed')
  monkeypatch.syspath_prepend(tmp_path / 'installed')
  edit(run, 'import marker')
  open_(run)
  assert ran()


@pytest.mark.parametrize('version', [1, 2])
@pytest.mark.parametrize('place', ['run', 'project'])
@pytest.mark.parametrize('carry', [None, os.rename, shutil.copytree])
def test_an_own_run_opens_with_its_module(run, ran, tmp_path, version, place, carry):
  as_if_trained(run, run.parent / place, version)
  if carry:
    carry(run, run := tmp_path / 'elsewhere')
  open_(run)
  assert ran()


@pytest.mark.parametrize('version', [1, 2])
def test_an_own_project_may_be_moved_and_edited(
  run, ran, tmp_path, monkeypatch, version
):
  as_if_trained(run, run.parent, version)
  monkeypatch.chdir(run.parent.rename(tmp_path / 'renamed'))
  with open('marker.py', 'a') as file:
    file.write('import marker_helper\n')
  plant(tmp_path / 'renamed', 'marker_helper')
  open_('run')
  assert ran()


@pytest.mark.parametrize('change', [None, 'source', 'bytecode', 'config'])
def test_an_own_run_that_comes_back_changed_is_not(run, ran, tmp_path, change):
  as_if_trained(run, run, 2)
  time.sleep(0.03)
  back = pathlib.Path(shutil.copytree(run, tmp_path / 'back'))
  shutil.rmtree(run)
  source = (module := back / 'marker.py').read_text()
  module.write_text(source + 'x = 1\n')
  if change == 'bytecode':
    py_compile.compile(module, invalidation_mode=py_compile.PycInvalidationMode(3))
  if change != 'source':
    module.write_text(source)
  if change is None:
    py_compile.compile(module)
    open_(back)
    assert ran()
    return
  if change == 'config':
    (back / 'marker_2.py').write_text(source + 'x = 2\n')
    (back / 'config.gin').write_text('import marker_2')
  with pytest.raises(UsageError, match='--trust'):
    open_(back)
  assert not ran()


def test_format_1_cannot_pass_for_own_by_a_time_to_come(run, ran):
  as_if_trained(run, run, 1)
  (run / f'tensorboard/events.out.tfevents.{time.time() + 60:.6f}').touch()
  with pytest.raises(UsageError, match='--trust'):
    open_(run)
  assert not ran()


def test_training_leaves_the_receipt(tmp_path, ran):
  plant(tmp_path / 'run')
  (mine := tmp_path / 'run/mine.gin').write_text('import marker')
  acmelike.train([commands.TINY, mine], run_dir=tmp_path / 'run')
  shutil.copytree(tmp_path / 'run', tmp_path / 'copy')
  shutil.rmtree(tmp_path / 'run')
  assert ran()
  acmelike.load_policy(tmp_path / 'copy')
  assert ran()
