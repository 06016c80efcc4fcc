"""The process of a `Renderer`: it reads a model, then answers poses with pictures."""

import contextlib
import os
import pickle
import sys

_MOST_SHADOW_PIXELS = (
  1024  # A side. Larger maps take most of a software renderer's time.
)


def main() -> None:
  replies = os.fdopen(os.dup(1), 'wb')
  os.dup2(2, 1)  # Or what a driver prints would end up among the pictures.
  import mujoco

  model, camera, width, height = pickle.load(sys.stdin.buffer)
  model.vis.global_.offwidth, model.vis.global_.offheight = width, height
  model.vis.quality.shadowsize = min(model.vis.quality.shadowsize, _MOST_SHADOW_PIXELS)
  data = mujoco.MjData(model)
  with mujoco.Renderer(model, height, width) as renderer, contextlib.suppress(EOFError):
    while True:
      pose = pickle.load(sys.stdin.buffer)
      data.qpos = pose['qpos']
      data.mocap_pos = pose.get('mocap_pos', data.mocap_pos)
      data.mocap_quat = pose.get('mocap_quat', data.mocap_quat)
      mujoco.mj_fwdPosition(model, data)
      renderer.update_scene(data, camera)
      pickle.dump(renderer.render(), replies)
      replies.flush()


if __name__ == '__main__':
  main()
