"""Videos of a policy's episodes."""

import contextlib
import itertools
import pathlib
import subprocess
from collections.abc import Iterator
from typing import Any, Literal

import jax
import numpy as np

from acmelike.components import Count, component
from acmelike.core import Actor, HostEnvironment, Key, Tree, find
from acmelike.core.abilities import Renderable
from acmelike.errors import AcmelikeError, UsageError, import_extra
from acmelike.evaluation.episodes import RESET
from acmelike.runs.files import replacing
from acmelike.sources.rollout.rollouts import make_rollout
from acmelike.utils import interrupts


@component
class VideoRecorder:
  """Records MP4 files, with no screen, in an instance of the environment of its own.

  Attributes:
    acting: as in 'training', with exploration, or as in 'evaluation'.
    episodes: in each video, one after another.
    max_frames: a video stops here. Each decision is a frame.
    frames_per_second: the playback speed.
  """

  acting: Literal['evaluation', 'training'] = 'evaluation'
  episodes: Count = 1
  max_frames: Count = 1000
  frames_per_second: Count = 30


class VideoWriter:
  def __init__(
    self, recorder: VideoRecorder, environment: Any, actor: Actor, sample_actions: bool
  ):
    if environment is None:
      raise UsageError('A video needs an environment, and this run has none.')
    self._ffmpeg = import_extra('imageio_ffmpeg', 'video').get_ffmpeg_exe()
    if isinstance(environment, HostEnvironment):
      with contextlib.closing(environment.open(1, 0, render=True)) as simulators:
        simulators.reset()
        simulators.render()  # Raises if it cannot.
    elif not find(Renderable, environment):
      raise UsageError('A video needs an environment with a render(state) method.')
    self._recorder, self.steps_taken = recorder, 0
    explore = sample_actions or recorder.acting == 'training'
    self._rollout = make_rollout(environment, actor, 1, explore, render=True)

  def record(self, params: Tree, key: Key, path: pathlib.Path) -> None:
    with contextlib.closing(self._rollout), replacing(path) as temporary:
      frames = self._frames(params, key)
      first = next(frames)
      with self._start_encoder(temporary, *first.shape[:2]) as encoder:
        assert encoder.stdin
        with contextlib.suppress(BrokenPipeError), encoder.stdin:
          for frame in itertools.chain([first], frames):
            encoder.stdin.write(frame.astype(np.uint8).tobytes())
      if encoder.returncode:
        raise AcmelikeError(f'ffmpeg could not write {path}; its own message is above.')

  def _frames(self, params: Tree, key: Key) -> Iterator[np.ndarray]:
    state, episodes = self._rollout.init(jax.random.fold_in(key, RESET)), 0
    for t in range(self._recorder.max_frames):
      interrupts.raise_if_stop_requested()
      state, step = self._rollout.unroll(state, params, jax.random.fold_in(key, t), 1)
      self.steps_taken += 1
      episodes += bool(step.last.item())
      if t and episodes >= self._recorder.episodes:
        return  # What there is to see now is the next episode.
      yield self._rollout.render(state)

  def _start_encoder(
    self, path: pathlib.Path, height: int, width: int
  ) -> subprocess.Popen[bytes]:
    rate = self._recorder.frames_per_second
    raw = f'-r {rate} -f rawvideo -pix_fmt rgb24 -s {width}x{height} -i -'
    # H.264 needs even sides.
    encoded = '-vf pad=ceil(iw/2)*2:ceil(ih/2)*2 -pix_fmt yuv420p -f mp4'
    options = f'-y -loglevel error {raw} {encoded}'
    command = [self._ffmpeg, *options.split(), str(path.absolute())]
    # In a session of its own, so that a signal to the run does not cut it off.
    return subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True)
