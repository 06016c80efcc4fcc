"""Frames without a screen."""

import functools
import os
import subprocess
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from acmelike.environments.host import failures
from acmelike.errors import UsageError

GL_FIX = (
  'Without a screen, MuJoCo needs EGL or OSMesa: install one (apt-get install libegl1 '
  'libgl1-mesa-dri, or libosmesa6), and leave MUJOCO_GL unset or set it to egl or '
  'osmesa.'
)
_TRY_GL = """
import mujoco
renderer = mujoco.Renderer(mujoco.MjModel.from_xml_string('<mujoco/>'), 8, 8)
renderer.render()
renderer.close()
"""


def headless_variables() -> dict[str, str]:
  """The environment variables that let a new process render with MuJoCo, if any."""
  has_display = os.environ.get('DISPLAY') or sys.platform in ('darwin', 'win32')
  if not _may_use_gl() or os.environ.get('MUJOCO_GL') or has_display:
    return {}
  for backend in ('egl', 'osmesa'):
    if _gl_works(backend):
      return _gl_variables(backend)
  return {}  # The simulator may not need GL. If it does, `draw` names the fix.


def draw(render: Callable[[], Any]) -> np.ndarray:
  """Calls `render` for a uint8 image [H, W, 3], or says how to make it give one."""
  # pygame greets on stdout, which is for results, and complains of no sound card.
  os.environ.setdefault('PYGAME_HIDE_SUPPORT_PROMPT', '1')
  os.environ.setdefault('SDL_AUDIODRIVER', 'dummy')
  try:
    frame = render()
  except NotImplementedError:
    frame = None
  except Exception as error:
    problem = failures.describe(error)
    fix = ''
    if 'pygame' in problem:
      fix = "Install the 'video' extra: pip install '.[video]'."
    elif _may_use_gl():
      fix = GL_FIX
    raise UsageError(f'it cannot render:\n{problem}\n{fix}'.rstrip()) from None
  frame = np.asarray(frame)
  if frame.dtype != np.uint8 or frame.ndim != 3 or frame.shape[2] not in (3, 4):
    raise UsageError(
      'it draws no frames. Give it a render() that returns a uint8 image [H, W, 3] '
      "(in Gymnasium, the render mode 'rgb_array'), or do without video."
    )
  return frame[..., :3].copy()


def _may_use_gl() -> bool:
  return 'mujoco' in sys.modules or 'envpool' in sys.modules


def _gl_variables(backend: str) -> dict[str, str]:
  return {'MUJOCO_GL': backend, 'PYOPENGL_PLATFORM': backend}


@functools.cache
def _gl_works(backend: str) -> bool:
  # In another process: a back end can be loaded only once, and a broken one aborts.
  try:
    trial = subprocess.run(
      [sys.executable, '-c', _TRY_GL],
      env={**os.environ, **_gl_variables(backend)},
      capture_output=True,
      timeout=60,
    )
  except subprocess.TimeoutExpired:
    return False
  return trial.returncode == 0
