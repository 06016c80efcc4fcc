"""Pictures of a MuJoCo model, with no screen."""

import contextlib
import os
import pathlib
import pickle
import subprocess
import sys
import tempfile
import weakref
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from acmelike.environments.host import rendering
from acmelike.environments.physics.settings import Physics
from acmelike.errors import UsageError

_PROGRAM = pathlib.Path(__file__).with_name('renderer_program.py')
_POSE = ('qpos', 'mocap_pos', 'mocap_quat')


def names_of(element: Callable[[int], Any], count: int) -> list[str]:
  """Those of a model's elements of one kind, such as `model.camera`, that have one."""
  return [name for index in range(count) if (name := element(index).name)]


class Renderer:
  """Draws in a process of its own, since MuJoCo's GL back end is fixed at import.

  That starts with the first picture, and ends with this object.
  """

  def __init__(self, model: Any, physics: Physics):
    cameras = names_of(model.camera, model.ncam)
    if physics.camera is not None and physics.camera not in cameras:
      raise UsageError(
        f'Physics.camera is {physics.camera!r}, but the model has '
        f'{", ".join(map(repr, cameras)) or "none with a name"}.'
      )
    first = 0 if model.ncam else -1  # MuJoCo's number for the free camera.
    self._camera = physics.camera or ('track' if 'track' in cameras else first)
    self._model, self._physics = model, physics
    self._process: Any = None

  def __reduce__(self) -> tuple[Any, ...]:
    return Renderer, (self._model, self._physics)

  def draw(self, quantities: Mapping[str, Any]) -> np.ndarray:
    """A uint8 image [H, W, 3] of the pose that is among them."""
    pose = {name: np.array(quantities[name]) for name in _POSE if name in quantities}
    try:
      if self._process is None:
        self._start()
      self._send(pose)
      return pickle.load(self._process.stdout)
    except (EOFError, BrokenPipeError, pickle.UnpicklingError):
      self._process.wait()
      self._log.seek(0)
      said = self._log.read().decode(errors='replace').strip().splitlines()[-1:]
      words = ['MuJoCo cannot render.', *said, rendering.GL_FIX]
      raise UsageError('\n'.join(words)) from None

  def _start(self) -> None:
    self._log = tempfile.TemporaryFile()  # noqa: SIM115 (It lasts as long as the process.)
    self._process = subprocess.Popen(
      [sys.executable, '-P', _PROGRAM],
      stdin=subprocess.PIPE,
      stdout=subprocess.PIPE,
      stderr=self._log,
      env=os.environ | rendering.headless_variables(),
      start_new_session=True,  # So that a signal to the run does not cut a video off.
    )
    weakref.finalize(self, _end, self._process, self._log)
    self._send((self._model, self._camera, self._physics.width, self._physics.height))

  def _send(self, value: Any) -> None:
    pickle.dump(value, self._process.stdin)
    self._process.stdin.flush()


def _end(process: subprocess.Popen[bytes], log: Any) -> None:
  with contextlib.suppress(BrokenPipeError), log, process:
    process.kill()
