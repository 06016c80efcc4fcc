"""The server's own Python environment: its TensorFlow cannot live beside JAX."""

import os
import pathlib
import platform
import shutil
import subprocess
import sys

import filelock

from acmelike.errors import AcmelikeError, UsageError
from acmelike.utils import caches

_PACKAGES = ('dm-reverb==0.14.0', 'tensorflow-cpu==2.15.1')
_PYTHONS = ('3.11', '3.10', '3.9')
_OTHERWISE = (
  'Leave gin/with/reverb.gin out to use the embedded tables, or set '
  'ReverbTable.address to a server on another machine.'
)


def folder() -> pathlib.Path:
  if chosen := os.environ.get('ACMELIKE_REVERB_ENV'):
    return pathlib.Path(chosen).expanduser().absolute()
  return caches.folder() / 'reverb-0.14.0'


def has_wheel() -> bool:
  return (platform.system(), platform.machine()) == ('Linux', 'x86_64')


def is_installed() -> bool:
  return (folder() / 'installed').exists() and (folder() / 'bin' / 'python').exists()


def server_python() -> pathlib.Path:
  if not is_installed():
    _require_wheel()
    raise UsageError(
      f'The Reverb server is not installed in {folder()}. Run `acmelike '
      f'install-reverb` once; it takes 1.2 GB. {_OTHERWISE}'
    )
  return folder() / 'bin' / 'python'


def install(python: str | None = None) -> pathlib.Path:
  """Makes the environment, unless it is whole already, and returns its folder."""
  _require_wheel()
  target = folder()
  try:
    target.parent.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(f'{target}.lock', timeout=1800):
      if not is_installed():
        _make(target, _old_enough(python))
  except OSError as error:
    raise UsageError(
      f'Cannot write {target}: {error}. ACMELIKE_REVERB_ENV chooses another folder.'
    ) from None
  return target


def _make(target: pathlib.Path, python: str) -> None:
  if any(target.glob('*')) and not (target / 'pyvenv.cfg').exists():
    raise UsageError(f'{target} holds other files. Set ACMELIKE_REVERB_ENV elsewhere.')
  own = str(target / 'bin' / 'python')
  commands = [[python, '-m', 'venv', str(target)], [own, '-m', 'pip', 'install', '-q']]
  if uv := shutil.which('uv'):  # Ten times as fast.
    commands[0].append('--without-pip')
    commands[1] = [uv, 'pip', 'install', '-q', '--python', own]
  for command in commands[0], [*commands[1], *_PACKAGES]:
    if subprocess.run(command, stdout=subprocess.DEVNULL).returncode:
      raise AcmelikeError(f'The Reverb server was not installed: {command} failed.')
  (target / 'installed').touch()


def _old_enough(python: str | None) -> str:
  names = [python] if python else [sys.executable, *(f'python{v}' for v in _PYTHONS)]
  code = 'import sys; print(*sys.version_info[:2], sep=".", end="")'
  for path in filter(None, map(shutil.which, names)):
    answer = subprocess.run([path, '-c', code], capture_output=True, text=True)
    if answer.stdout in _PYTHONS:
      return path
  raise UsageError(
    'The Reverb server needs Python 3.9 to 3.11, for itself alone, and '
    f'{f"{python} is not that" if python else "none is on the PATH"}. Name one with '
    f'--python. {_OTHERWISE}'
  )


def _require_wheel() -> None:
  if not has_wheel():
    raise UsageError(
      f'Reverb has no wheel for {platform.system()} on {platform.machine()}, only for '
      f'Linux on x86-64. {_OTHERWISE}'
    )
