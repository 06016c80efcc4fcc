"""Third-party files give the figures that were computed from them independently."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from acmelike.datasets.description import describe
from tests.datasets.logs import read

# Steps, episodes, how many of them terminated, and the sum of rewards.
FILES = {
  'd4rl/hopper_medium.hdf5': (524, 2, 2, 1720.025),
  'd4rl/walker2d_random-v1.hdf5': (44, 2, 2, 1.332),
  'd4rl/halfcheetah_medium_replay-v1.hdf5': (2000, 2, 0, -608.595),
  'd4rl/hopper_medium-v2.hdf5': (911, 2, 2, 2877.914),
  'd4rl/halfcheetah_medium-v2.hdf5': (2000, 2, 0, 9549.505),
  'd4rl/walker2d_medium-v2.hdf5': (2000, 2, 0, 7162.583),
  'd4rl/antmaze-umaze-v0.hdf5': (1402, 2, 0, 0),
  'd4rl/antmaze-medium-diverse-v0.hdf5': (67, 3, 3, 3),
  'd4rl/door-human-v0.hdf5': (300, 2, 1, 520.416),
  'd4rl/door-human-v1.hdf5': (600, 2, 0, 750.571),
  'd4rl/door-expert-v1.hdf5': (400, 2, 0, 6058.488),
  'd4rl/door-cloned-v1.hdf5': (400, 2, 0, -124.752),
  'minari/D4RL/door/human-v2': (6729, 25, 0, 20070.331),
  'd3rlpy/cartpole_v1.1.0.h5': (99866, 1582, 1448, 99866),
  'd3rlpy/pendulum_v1.1.0.h5': (99500, 500, 0, -90240.396),
  'npz/expert_cartpole.npz': (49527, 100, 0, 49527),
  'npz/expert_pendulum.npz': (20000, 100, 0, -14987.280),
  'npz/imitation_cartpole_final.npz': (26964, 57, 42, 26964),
  'rllib/cartpole/small.json': (102, 3, 3, 102),
  'rllib/cartpole/large.json': (4137, 21, 1, 4137),
  'rllib/cartpole/cartpole-v1_large.jsonl': (4137, 21, 1, 4137),
  'rllib/pendulum/large.json': (6000, 30, 0, -6291.884),
  'rllib/pendulum/pendulum-v1_large': (6000, 30, 0, -6291.884),
  'rllib/pendulum/pendulum_expert_sac_50eps.zip': (10000, 50, 0, -8736.698),
  'csv/acrobot_dataset.csv': (9804, 30, 0, -9787),
}


@pytest.mark.parametrize('name', FILES)
def test_figures(real_data, name):
  found = describe(read(real_data / name))
  keys = ('transitions', 'episodes', 'terminated', 'reward_sum')
  assert [found[key] for key in keys] == pytest.approx(FILES[name], abs=1e-3)
  assert found['actions']['discrete'] == ('cartpole' in name or 'acrobot' in name)
  assert not found['dropped']


def test_packed_observations_equal_their_parquet_copy(real_data):
  packed = read(real_data / 'rllib/pendulum/large.json')
  plain = read(real_data / 'rllib/pendulum/pendulum-v1_large/*_00000?_*')
  assert_array_equal(packed.observations[:200], plain.observations[:200])


def test_observations_follow_the_physics(real_data):
  """CartPole moves by 0.02 times its speed, so any misalignment would show."""
  for name in (n for n in FILES if 'cartpole' in n):
    episodes = read(real_data / name)
    rows = np.arange(len(episodes.rewards))
    rows += np.repeat(np.arange(len(episodes.lengths)), episodes.lengths)
    lasts = episodes.starts + episodes.lengths - 1
    rows = np.delete(rows, lasts[~episodes.has_final_observation])
    before, after = episodes.observations[rows], episodes.observations[rows + 1]
    assert np.abs(after[:, 0] - before[:, 0] - 0.02 * before[:, 1]).max() < 1e-5, name
