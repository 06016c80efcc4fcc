"""Installs each peer at pinned versions, in an environment of its own."""

import contextlib
import dataclasses
import os
import pathlib
import shutil
import subprocess
import sys
from collections.abc import Iterator

_HOME = pathlib.Path(__file__).resolve().parent / '.peers'


class Unavailable(Exception):
  """A peer cannot be installed here."""


@dataclasses.dataclass(frozen=True)
class Peer:
  """A library to compare with.

  Attributes:
    module: what it is imported as, and the name of its environment.
    pins: the library first, then whatever else its speed depends on.
    python: the version that it needs, if ours will not do.
  """

  module: str
  pins: tuple[str, ...]
  python: str | None = None

  def install(self) -> pathlib.Path:
    """Returns the Python of a complete environment, which is made if need be."""
    folder = _HOME / self.module
    python, stamp = folder / 'bin' / 'python', folder / 'pins.txt'
    pins = '\n'.join(self.pins)
    if python.exists() and stamp.exists() and stamp.read_text() == pins:
      return python
    print(f'Installing {self.pins[0]} in {folder}', file=sys.stderr)
    stamp.unlink(missing_ok=True)
    uv = shutil.which('uv')
    if not python.exists() or not (uv or (folder / 'bin' / 'pip').exists()):
      base = self._find_python()
      create = [uv, 'venv', '--quiet', '--python', base] if uv else [base, '-m', 'venv']
      self._run(*create, '--clear', folder)
    if uv:
      # Wheels that pip is pointed to, such as a PyTorch without CUDA, serve uv too.
      links = [f'--find-links={x}' for x in os.getenv('PIP_FIND_LINKS', '').split()]
      self._run(uv, 'pip', 'install', '--quiet', '--python', python, *links, *self.pins)
    else:
      self._run(python, '-m', 'pip', 'install', '--quiet', *self.pins)
    self._run(python, '-c', f'import {self.module}')
    stamp.write_text(pins)
    return python

  def _find_python(self) -> str:
    if self.python is None:
      return sys.executable
    for path in filter(None, _interpreters(self.python)):
      # A shim can be on PATH with no interpreter behind it.
      if _output(path, '--version').startswith(f'Python {self.python}.'):
        return path
    raise Unavailable(
      f'{self.pins[0]} needs Python {self.python}, and there is none on PATH, in uv '
      f'or in pyenv. `uv python install {self.python}` gets one.'
    )

  def _run(self, *command: str | pathlib.Path) -> None:
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
      raise Unavailable(f'{self.pins[0]} did not install:\n{done.stderr[-2000:]}')


def _interpreters(version: str) -> Iterator[str | None]:
  yield shutil.which(f'python{version}')
  yield _output('uv', 'python', 'find', version)
  if prefix := _output('pyenv', 'prefix', version):
    yield f'{prefix}/bin/python'


def _output(*command: str) -> str:
  """What a command prints; nothing if it fails or does not exist."""
  with contextlib.suppress(OSError, subprocess.CalledProcessError):
    return subprocess.check_output(
      command, text=True, stderr=subprocess.DEVNULL
    ).strip()
  return ''


REJAX = Peer(
  'rejax',
  (
    'rejax==0.1.3',
    'ml_dtypes==0.6.0',  # As ours, which starts sooner.
    'gymnax==0.0.9',  # Later ones return six values from step.
    'jax==0.10.2',
    'flax==0.12.8',
    'optax==0.2.9',
    'distrax==0.1.9',
  ),
)
OMNISAFE = Peer(
  'omnisafe',
  (
    'omnisafe==0.5.0',
    'safety-gymnasium==1.0.0',
    'mujoco==2.3.3',
    'torch==2.13.0',
    'numpy==1.23.5',
  ),
  python='3.10',  # Safety-Gymnasium's own pins have no wheels for later ones.
)
STABLE_BASELINES3 = Peer(
  'stable_baselines3',
  (
    'stable-baselines3==2.9.2',
    'torch==2.13.0',
    'gymnasium[mujoco]==1.3.0',
    'mujoco==4.2.0',
    'envpool==1.2.5',
  ),
)
D3RLPY = Peer('d3rlpy', ('d3rlpy==2.8.1', 'torch==2.13.0'))
SBX = Peer(
  'sbx',
  (
    'sbx-rl==0.28.0',
    'stable-baselines3==2.9.2',
    'torch==2.13.0',
    'gymnasium==1.3.0',
    'jax==0.10.2',
    'flax==0.12.8',
    'optax==0.2.9',
  ),
)
DOPAMINE = Peer(
  'dopamine',
  (
    'dopamine-rl==4.1.2',
    'jax==0.10.2',
    'flax==0.12.8',
    'optax==0.2.9',
    'envpool==1.2.5',
  ),
)
