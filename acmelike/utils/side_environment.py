"""A Python environment of its own, for packages whose pins clash with ours."""

import os
import pathlib
import shutil
import subprocess
import sys
from typing import NamedTuple

import filelock

from acmelike.errors import AcmelikeError, UsageError
from acmelike.utils import caches


class SideEnvironment(NamedTuple):
  title: str  # For messages.
  name: str  # Of its folder in the cache,
  variable: str  # unless this environment variable gives another.
  packages: tuple[str, ...]
  pythons: tuple[str, ...]  # The versions that have wheels, from the newest.
  otherwise: str = ''  # Advice, for one who has no such Python.

  def folder(self) -> pathlib.Path:
    if chosen := os.environ.get(self.variable):
      return pathlib.Path(chosen).expanduser().absolute()
    return caches.folder() / self.name

  def python(self) -> pathlib.Path:
    return self.folder() / 'bin' / 'python'

  def is_installed(self) -> bool:
    return (self.folder() / 'installed').exists() and self.python().exists()

  def install(self, python: str | None = None) -> pathlib.Path:
    """Makes the environment, unless it is whole already, and returns its folder."""
    target = self.folder()
    try:
      target.parent.mkdir(parents=True, exist_ok=True)
      with filelock.FileLock(f'{target}.lock', timeout=1800):
        if not self.is_installed():
          self._create(target, self._old_enough(python))
    except OSError as error:
      raise UsageError(
        f'Cannot write {target}: {error}. {self.variable} chooses another folder.'
      ) from None
    return target

  def _create(self, target: pathlib.Path, python: str) -> None:
    if any(target.glob('*')) and not (target / 'pyvenv.cfg').exists():
      raise UsageError(f'{target} holds other files. Set {self.variable} elsewhere.')
    own = str(self.python())
    commands = [
      [python, '-m', 'venv', str(target)],
      [own, '-m', 'pip', 'install', '-q'],
    ]
    if uv := shutil.which('uv'):  # Ten times as fast.
      commands[0].append('--without-pip')
      commands[1] = [uv, 'pip', 'install', '-q', '--python', own]
    for command in commands[0], [*commands[1], *self.packages]:
      if subprocess.run(command, stdout=subprocess.DEVNULL).returncode:
        raise AcmelikeError(f'{self.title} was not installed: {command} failed.')
    (target / 'installed').touch()

  def _old_enough(self, python: str | None) -> str:
    names = (
      [python] if python else [sys.executable, *(f'python{v}' for v in self.pythons)]
    )
    code = 'import sys; print(*sys.version_info[:2], sep=".", end="")'
    for path in filter(None, map(shutil.which, names)):
      answer = subprocess.run([path, '-c', code], capture_output=True, text=True)
      if answer.stdout in self.pythons:
        return path
    found = f'{python} is not that' if python else 'none is on the PATH'
    raise UsageError(
      f'{self.title} needs Python {self.pythons[-1]} to {self.pythons[0]}, for itself '
      f'alone, and {found}. Name one with --python. {self.otherwise}'.strip()
    )
