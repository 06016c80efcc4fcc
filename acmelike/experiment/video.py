"""Videos of a policy at play."""

import pathlib
from typing import Any, Literal

import jax

from acmelike.components import Count, component
from acmelike.core import Actor, HostEnvironment, Key, Tree, interrupts
from acmelike.errors import UsageError, import_extra
from acmelike.experiment.files import replacing
from acmelike.sources.rollout import make_rollout


@component
class VideoRecorder:
  """Records MP4 files, with no screen, on a copy of the environment of its own.

  Attributes:
    acting: as in 'training', with exploration, or as in 'evaluation'.
    episodes: in each video, one after another.
    max_frames: a video stops here. Each decision is a frame.
    frames_per_second: the speed at which it plays.
  """

  acting: Literal['evaluation', 'training'] = 'evaluation'
  episodes: Count = 1
  max_frames: Count = 1000
  frames_per_second: Count = 30


class Camera:
  """Records a `VideoRecorder`'s videos of one environment and actor."""

  def __init__(
    self, recorder: VideoRecorder, environment: Any, actor: Actor, sample_actions: bool
  ):
    self._ffmpeg = import_extra('imageio_ffmpeg', 'video')
    if isinstance(environment, HostEnvironment):
      _check_renders(environment)
    elif not hasattr(environment, 'render'):
      raise UsageError('A video needs an environment with a render(state) method.')
    self._recorder = recorder
    explore = sample_actions or recorder.acting == 'training'
    self._rollout = make_rollout(environment, actor, 1, explore, render=True)

  def record(self, params: Tree, key: Key, path: pathlib.Path) -> None:
    state, episodes, writer = self._rollout.init(key), 0, None
    with replacing(path) as temporary:
      try:
        for t in range(self._recorder.max_frames):
          interrupts.raise_if_stop_requested()
          state, step = self._rollout.unroll(
            state, params, jax.random.fold_in(key, t), 1
          )
          episodes += bool(step.last.item())
          if writer and episodes == self._recorder.episodes:
            break  # What there is to see now is the next episode.
          frame = self._rollout.render(state)
          writer = writer or self._start_writer(temporary, *frame.shape[:2])
          writer.send(frame.tobytes())
      finally:
        self._rollout.close()
        if writer:
          writer.close()

  def _start_writer(self, path: pathlib.Path, height: int, width: int) -> Any:
    writer = self._ffmpeg.write_frames(
      str(path.absolute()),
      (width, height),
      fps=self._recorder.frames_per_second,
      macro_block_size=1,
      ffmpeg_log_level='error',
      # H.264 needs even sides, and the temporary name does not tell the format.
      output_params=['-vf', 'pad=ceil(iw/2)*2:ceil(ih/2)*2', '-f', 'mp4'],
    )
    writer.send(None)
    return writer


def _check_renders(environment: HostEnvironment) -> None:
  simulators = environment.open(1, 0, render=True)
  try:
    simulators.reset()
    simulators.render()
  finally:
    simulators.close()
