"""The code in the guide runs as it is written."""

import pathlib
import re

import gin
import jax
import numpy as np
import pytest

from acmelike.environments import make_environment

GUIDE = pathlib.Path(__file__).parents[3] / 'docs' / 'own-environment.md'


@pytest.fixture(scope='module')
def examples():
  pytest.importorskip('gymnasium')
  names = {'__name__': 'own_environment_guide'}
  for code in re.findall(r'```python\n(.*?)```', GUIDE.read_text('utf-8'), re.DOTALL):
    exec(code, names)
  return names


def test_the_factory_and_the_cost_function(examples, start):
  gin.parse_config("""
    make_environment.name = @stacked_pendulum
    stacked_pendulum.frames = 4
  """)
  assert start(make_environment(num_workers=1)).reset().shape == (1, 4, 3)
  gin.parse_config('make_environment.cost_fn = @too_high\ntoo_high.height = 0')
  simulators = start(make_environment('gymnasium:Pendulum-v1'), 8)
  simulators.reset()
  timestep, _ = simulators.step(np.zeros((8, 1)))
  np.testing.assert_array_equal(timestep.cost, timestep.observation[:, 0] > 0)


def test_the_jax_environment(examples):
  environment, key = make_environment(examples['Slider']), jax.random.key(0)
  state, _ = environment.reset(key)
  assert environment.step(state, np.ones(1, np.float32), key)[1].cost == 1
