"""What cannot fit is refused before it is allocated."""

import gymnasium
import numpy as np
import pytest

import acmelike
from acmelike.errors import UsageError
from acmelike.experiment import training
from acmelike.experiment.settings import configured_experiment
from acmelike.runs.configuration import configured
from acmelike.utils import limits
from tests import commands


class Screen(gymnasium.Env):
  action_space = gymnasium.spaces.Discrete(2)

  def __init__(self, side=84, ballast=0):
    self.observation_space = gymnasium.spaces.Box(0, 255, (side, side, 4), np.uint8)
    self._ballast = np.ones(ballast, np.uint8)

  def reset(self, seed=None):
    return self.observation_space.low, {}

  def step(self, action):
    return self.observation_space.low, 0.0, False, False, {}


gymnasium.register('Screen-v0', Screen)
SCREEN = "ENV='gymnasium:Screen-v0'"
HEAVY = "make_environment.kwargs={'side': 1, 'ballast': 34_000_000}"


@pytest.fixture(autouse=True)
def _four_gigabytes(monkeypatch):
  monkeypatch.setattr(limits, 'available_memory', lambda: 4 * 10**9)


@pytest.mark.parametrize(
  ('recipe', 'bindings', 'advice'),
  [
    (commands.TINY, ['NUM_ENVS=1e8'], 'Lower NUM_ENVS'),
    (commands.TINY, [SCREEN, HEAVY, 'NUM_ENVS=1000'], 'Lower NUM_ENVS'),
    ('dqn', ['PrioritizedTable.max_size=1e10'], 'Lower PrioritizedTable.max_size'),
    (commands.TINY, ['Evaluator.episodes=1e10'], 'Evaluator.episodes'),
    (
      'dqn',
      [SCREEN, 'PrioritizedTable.max_size=1e6'],
      'Lower PrioritizedTable.max_size',
    ),
    # The batch is small, and the networks' activations are not.
    ('dqn', ['PrioritizedTable.batch_size=1e7'], 'Lower PrioritizedTable.batch_size'),
  ],
  ids=['environments', 'simulators', 'overflow', 'evaluation', 'frames', 'activations'],
)
def test_the_size_and_the_binding_are_named(
  tmp_path, monkeypatch, recipe, bindings, advice
):
  monkeypatch.setattr('acmelike.experiment.runner.Runner.start', pytest.fail)
  with pytest.raises(UsageError, match=r'does not fit .* [\d.,]+ GB or more') as error:
    acmelike.train(recipe, [*bindings, 'STEPS=1e9'], run_dir=tmp_path / 'run')
  assert advice in str(error.value)
  assert not (tmp_path / 'run').exists()


def test_a_table_that_just_fits_with_its_checkpoint_is_not_refused():
  bindings = [SCREEN, 'PrioritizedTable.max_size=3e4']  # 1.7 GB.
  with (
    configured(['dqn'], bindings),
    training.built(configured_experiment(), None, None) as runner,
  ):
    runner.check_fits()
