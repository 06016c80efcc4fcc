"""Writes replay buffers with d3rlpy, each beside what d3rlpy reads from it again."""

import json
import pathlib
import sys

import d3rlpy
import gymnasium
import numpy as np


def buffers():
  rng = np.random.default_rng(0)
  steps = np.arange(120)
  terminals = steps % 20 == 6
  common = {
    'rewards': rng.normal(size=120).astype(np.float32),
    'terminals': terminals,
    'timeouts': steps % 20 == 19,
  }
  vectors = rng.normal(size=(120, 5)).astype(np.float32)
  images = rng.integers(0, 256, (120, 3, 8, 8), np.uint8)
  forces, choices = rng.uniform(-1, 1, (120, 2)), rng.integers(0, 4, 120)
  make = d3rlpy.dataset.MDPDataset
  yield 'continuous', make(vectors, forces.astype(np.float32), **common)
  yield 'images', make(images, choices, **common)
  yield 'tuples', make([vectors, images], choices, **common)
  for task, policy in (
    ('CartPole-v1', d3rlpy.algos.DiscreteRandomPolicyConfig()),
    ('Pendulum-v1', d3rlpy.algos.RandomPolicyConfig()),
  ):
    env = gymnasium.make(task)
    d3rlpy.seed(0)
    d3rlpy.envs.seed_env(env, 0)
    yield task, policy.create().collect(env, n_steps=500, show_progress=False)


def main(folder):
  for name, buffer in buffers():
    path = folder / f'{name}.h5'
    with path.open('w+b') as file:
      buffer.dump(file)
    with path.open('rb') as file:
      episodes = d3rlpy.dataset.load(d3rlpy.dataset.Episode, file)
    content = {
      'discrete': buffer.dataset_info.action_space == d3rlpy.ActionSpace.DISCRETE,
      'episodes': [episode.serialize() for episode in episodes],
    }
    text = json.dumps(content, default=lambda array: array.tolist())
    path.with_suffix('.json').write_text(text)


if __name__ == '__main__':
  main(pathlib.Path(sys.argv[1]))
