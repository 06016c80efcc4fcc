"""DSRL's files, laid out as its own scripts write and read them."""

import numpy as np
import pytest

from acmelike.datasets.environment_names import from_dsrl_name
from tests.datasets.logs import random_log, read, write
from tests.datasets.test_reading import assert_holds


@pytest.mark.parametrize('shape', [(-1,), (-1, 1)])
@pytest.mark.parametrize('flags', [bool, np.float32])
def test_it_reads_whole(tmp_path, shape, flags):
  arrays, seen = random_log(0)
  stored = arrays | {x: arrays[x].astype(flags) for x in ('terminals', 'timeouts')}
  stored = {k: x.reshape(shape) if x.ndim == 1 else x for k, x in stored.items()}
  path = write(tmp_path / 'log.h5', stored)
  episodes = read(path.rename(tmp_path / 'SafetyPointGoal1Gymnasium-v0-100-2022.hdf5'))
  assert_holds(episodes, arrays, seen)
  assert episodes.has_final_observation.all()
  assert episodes.format == 'DSRL'
  assert episodes.environment == 'safety:SafetyPointGoal1-v0'


def test_a_file_named_as_d4rls_stays_so_with_costs(tmp_path):
  episodes = read(write(tmp_path / 'hopper_medium-v2.h5', random_log(0)[0]))
  assert (episodes.format, episodes.environment) == ('D4RL', 'd4rl:hopper')


@pytest.mark.parametrize(
  ('name', 'expected'),
  [
    ('a/SafetyCarCircle2Gymnasium-v0-400-940', 'safety:SafetyCarCircle2-v0'),
    ('SafetyAntVelocityGymnasium-v1-250-2249', 'safety:SafetyAntVelocity-v1'),
    ('SafetyCarCircle-v0-100-1450', None),  # Bullet's car is another robot.
    ('SafetyAntRun-v0-150-1816', None),
    ('SafeMetaDrive-easydense-v0-85-1000', None),
    ('SafetyPointGoal1Gymnasium-v01', None),
  ],
)
def test_only_the_same_task_is_named(name, expected):
  assert from_dsrl_name(f'{name}.hdf5') == expected
