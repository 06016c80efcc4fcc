"""The server's own Python environment: its TensorFlow cannot live beside JAX."""

import pathlib
import platform

from acmelike.errors import UsageError
from acmelike.utils.side_environment import SideEnvironment

_OTHERWISE = (
  'Leave gin/with/reverb.gin out to use the embedded tables, or set '
  'ReverbTable.address to a server on another machine.'
)
_SERVER = SideEnvironment(
  title='The Reverb server',
  name='reverb-0.14.0',
  variable='ACMELIKE_REVERB_ENV',
  packages=('dm-reverb==0.14.0', 'tensorflow-cpu==2.15.1'),
  pythons=('3.11', '3.10', '3.9'),
  otherwise=_OTHERWISE,
)
folder, is_installed = _SERVER.folder, _SERVER.is_installed


def has_wheel() -> bool:
  return (platform.system(), platform.machine()) == ('Linux', 'x86_64')


def server_python() -> pathlib.Path:
  if not is_installed():
    _require_wheel()
    raise UsageError(
      f'The Reverb server is not installed in {folder()}. Run `acmelike '
      f'install-reverb` once; it takes 1.2 GB. {_OTHERWISE}'
    )
  return _SERVER.python()


def install(python: str | None = None) -> pathlib.Path:
  _require_wheel()
  return _SERVER.install(python)


def _require_wheel() -> None:
  if not has_wheel():
    raise UsageError(
      f'Reverb has no wheel for {platform.system()} on {platform.machine()}, only for '
      f'Linux on x86-64. {_OTHERWISE}'
    )
