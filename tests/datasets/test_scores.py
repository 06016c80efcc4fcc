import pytest

from acmelike.datasets.scores import reference_returns
from acmelike.environments.host import d4rl


@pytest.mark.parametrize(
  ('name', 'episode_return', 'score'),
  [
    ('d4rl:hopper-medium-v2', 3234.3, 100),
    ('envpool:Hopper-v5', -20.272305, 0),
    ('gymnasium:HalfCheetah-v5', 4754, 40.55),
    ('gymnasium:AdroitHandDoor-v1', 2880.57, 100),
    ('d4rl:antmaze-large-play-v2', 0.4, 40),
    ('d4rl:ant', 3879.7, 100),
  ],
)
def test_scores(name, episode_return, score):
  assert reference_returns(name).score(episode_return) == pytest.approx(score, abs=0.01)


def test_every_d4rl_task_has_a_reference():
  assert all(reference_returns(f'd4rl:{task}') for task in d4rl.TASKS)


def test_other_scales_have_none():
  for name in (
    'Pendulum',
    'd4rl:kitchen',
    'velocity:Hopper-v5',
    'gymnasium:AdroitHandDoorSparse-v1',
    'gymnasium:AdroitHandPen-v1',
    'gymnasium:AntMaze_UMaze-v4',
  ):
    assert reference_returns(name) is None
