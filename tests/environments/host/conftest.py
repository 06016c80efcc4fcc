import contextlib

import gin
import pytest


@pytest.fixture
def start():
  """Makes and opens an environment, and closes it after the test."""
  from acmelike.environments.host.environment import make_host_environment

  with contextlib.ExitStack() as stack:

    def start(name, num_envs=1, seed=0, render=False, num_workers=0, **options):
      environment = name
      if isinstance(name, str) or callable(name):
        environment = make_host_environment(name, num_workers=num_workers, **options)
      simulators = environment.open(num_envs, seed, render)
      stack.callback(simulators.close)
      return simulators

    yield start
  gin.clear_config()
