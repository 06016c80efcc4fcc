"""Most tests spend their time compiling, so XLA caches and by default skips work."""

import os
import pathlib
import shutil

import jax
import pytest

import acmelike
from acmelike.cli.main import run
from acmelike.environments.host.from_interpreter import SAFETY_GYMNASIUM
from acmelike.replay.reverb import installation
from acmelike.utils import machine
from tests import commands

# This halves the time to compile. XLA aborts on a flag that it does not know.
if jax.__version__.startswith('0.10.'):
  flags = os.environ.get('XLA_FLAGS', '')
  os.environ['XLA_FLAGS'] = f'{flags} --xla_cpu_use_fusion_emitters=false'

jax.config.update('jax_num_cpu_devices', 4)
# A GPU's default rounds products to 10 bits, and the expected values are NumPy's.
if machine.may_use_accelerator():
  jax.config.update('jax_default_matmul_precision', 'highest')
machine.put_off_full_collections(seconds=3600)  # Tests trace all the time.


def _configure(name, value):
  jax.config.update(name, value)
  os.environ[name.upper()] = str(value)  # For the processes that tests start.


@pytest.fixture(scope='session', autouse=True)
def _compile_less(tmp_path_factory):
  _configure('jax_disable_most_optimizations', True)
  folder = tmp_path_factory.getbasetemp()
  shared = folder.parent if 'PYTEST_XDIST_WORKER' in os.environ else folder
  _configure('jax_compilation_cache_dir', str(shared / 'compiled'))
  _configure('jax_persistent_cache_min_compile_time_secs', 0.05)
  os.environ['PYTHONPATH'] = str(commands.ROOT)
  os.environ['ACMELIKE_REVERB_ENV'] = str(installation.folder())
  os.environ['ACMELIKE_SAFETY_ENV'] = str(SAFETY_GYMNASIUM.folder())
  os.environ['XDG_CACHE_HOME'] = str(shared / 'cache')
  os.environ['XDG_STATE_HOME'] = str(shared / 'state')


@pytest.fixture
def optimized():
  """For tests that train for long enough to repay it."""
  _configure('jax_disable_most_optimizations', False)
  yield
  _configure('jax_disable_most_optimizations', True)


@pytest.fixture
def cli(capsys):
  """Runs the command in this process, and returns its status, stdout and stderr."""

  def call(*arguments):
    capsys.readouterr()
    return run([str(argument) for argument in arguments]), *capsys.readouterr()

  return call


@pytest.fixture(scope='session')
def _finished(tmp_path_factory):
  return acmelike.train(commands.TINY, run_dir=tmp_path_factory.mktemp('finished'))[
    'run_dir'
  ]


@pytest.fixture
def finished(_finished, tmp_path):
  """A copy of a finished run of tiny.gin, at a path with a space and an accent."""
  return pathlib.Path(shutil.copytree(_finished, tmp_path / 'my café run'))


@pytest.fixture(scope='session')
def reverb():
  """The Python of the real server, which `make test` installs where it can."""
  if not installation.is_installed():
    pytest.skip('the Reverb server is not installed')
  return installation.server_python()


@pytest.fixture(scope='session')
def real_data():
  """The folder of third-party datasets, which are read in place."""
  folder = os.environ.get('ACMELIKE_TEST_DATA')
  if not folder:
    pytest.skip('ACMELIKE_TEST_DATA is not set')
  return pathlib.Path(folder)
