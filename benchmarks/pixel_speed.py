"""The comparison of speed.py on Atari's frames."""

from collections.abc import Iterator
from functools import partial

import peers
from fused_speed import PLAIN_DQN
from workloads import launch
from workloads.contest import XLA_CHOICES, Contest, run_peer, show
from workloads.report import Row, beside_peer

_RECIPE, _WARM_UP = 'gin/rainbow_atari.gin', 64
# Rainbow without its six extensions is the DQN of Mnih et al. (2015), with Adam.
_NATURE_DQN = PLAIN_DQN | {
  'PolicyNetwork.value_head': None,
  'PolicyNetwork.noise_scale': None,
  'DQNLearner.huber_delta': 1.0,
  'DQNLearner.final_epsilon': 0.01,
  'UniformTable.batch_size': 32,
  'UniformTable.min_size': _WARM_UP,
  'UniformTable.max_size': 10_000,
}


def pong(contest: Contest) -> Iterator[Row]:
  """Every side steps EnvPool's Pong, with the recipe's protocol."""
  settings = launch.describe(_RECIPE, _NATURE_DQN) | {'warm_up': _WARM_UP}
  iterations, probe = contest.size(20, 5), 5
  sb3 = partial(run_peer, peers.STABLE_BASELINES3, 'sb3_pong', settings)
  dopamine = partial(run_peer, peers.DOPAMINE, 'dopamine_pong', settings)
  # Neither is tried on one core: nearly all of the work is large convolutions.
  sb3_best = contest.search(
    lambda **x: sb3(probe, **x).result['rate'],
    threads=launch.THREADS[::-1],
    channels_last=(True, False),
  )
  dopamine_best = contest.search(
    lambda **x: dopamine(probe, **x).result['rate'],
    wide_vectors=XLA_CHOICES['wide_vectors'],
  )
  steps = contest.size(30, 10) * settings['batch']
  ours, *theirs = contest.take_turns(
    lambda: launch.train_for_rate(_RECIPE, _NATURE_DQN, steps),
    lambda: sb3(iterations, **sb3_best),
    lambda: dopamine(iterations, **dopamine_best),
  )
  names = f'Stable-Baselines3: {show(sb3_best)}', f'Dopamine: {show(dopamine_best)}'
  for name, runs in zip(names, theirs, strict=True):
    yield beside_peer('DQN, Pong: steps/s', ours, runs, name, shares=())
