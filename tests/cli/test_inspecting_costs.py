"""What `acmelike inspect` says of the episodes' costs, and of a limit on them."""

import json
import re

import pytest

# Returns 3, 7, 5 and 6; heat 2, 6, 1 and 3; wear 0, 0, 1 and 0.
LOG = """episode,obs,action,reward,cost_heat,cost_wear
1,.1,.5,1,2,0
1,.7,.2,2,0,0
2,.3,.9,3,5,0
2,.5,.4,4,1,0
3,.2,.1,2,0,1
3,.9,.3,3,1,0
4,.4,.8,5,3,0
4,.6,.7,1,0,0
"""
ONE = "--gin_bindings=Layout.cost='cost_heat'"
BOTH = "--cost_limit={'heat': 3, 'wear': 0.5}"


@pytest.fixture
def inspect(cli, tmp_path):
  (tmp_path / 'log.csv').write_text(LOG)
  return lambda *flags: cli('inspect', tmp_path / 'log.csv', *flags)


def lines(text):
  return re.sub(':?  +', ' | ', text)


def test_one_cost(inspect):
  found = json.loads(inspect(ONE, '--cost_limit=2', '--json')[1])
  spread = {'mean': 3, 'std': 3.5**0.5, 'min': 1, 'median': 2.5, 'max': 6}
  assert found['cost'] == pytest.approx(spread)
  within = {'cost_limit': 2, 'episodes': 2, 'share': 0.5, 'return': 4}
  assert found['within_limit'] == within
  words = lines(inspect(ONE, '--cost_limit=0')[1])
  assert 'episode cost | mean 3, std 1.87083, from 1 to 6' in words
  assert 'cost within 0 | no episode' in words


def test_named_costs(inspect):
  found = json.loads(inspect('--json')[1])
  assert (found['cost']['heat']['max'], found['cost']['wear']['mean']) == (6, 0.25)
  assert found['within_limit'] is None
  within = json.loads(inspect(BOTH, '--json')[1])['within_limit']
  assert (within['episodes'], within['share'], within['return']) == (2, 0.5, 4.5)
  assert within['each']['heat']['return'] == pytest.approx(14 / 3)
  words = lines(inspect(BOTH)[1])
  assert 'episode cost: wear | mean 0.25' in words
  assert 'wear within 0.5 | 3 episodes (75%), of mean return 5.33333' in words
  assert 'within all limits | 2 episodes (50%), of mean return 4.5' in words


def test_a_dictionary_in_gin(inspect):
  bound = "--gin_bindings=Layout.cost={'hot': 'cost_heat > 2', 'x': ['cost_wear']}"
  assert json.loads(inspect(bound, '--json')[1])['cost_sum'] == {'hot': 2, 'x': 1}


@pytest.mark.parametrize(
  ('flags', 'words'),
  [
    (['--cost_limit=25'], "--cost_limit={'heat': …, 'wear': …}"),
    (["--cost_limit={'heat': 1}"], "--cost_limit={'heat': …, 'wear': …}"),
    ([ONE, BOTH], 'has one cost with no name'),
    (['--gin_bindings=Layout.cost=[]', '--cost_limit=1'], 'has no costs'),
    (['--cost_limit=-1'], '--cost_limit must be a finite number of at least 0'),
    (["--cost_limit={'heat': 'x'}"], '--cost_limit/heat must be'),
    (['--cost_limit={heat: 1}'], 'is not a number such as 25'),
    (['--cost_limit=None'], 'is not a number such as 25'),
  ],
)
def test_a_limit_that_does_not_fit(inspect, flags, words):
  status, printed, error = inspect(*flags)
  assert (status, printed) == (2, '')
  assert words in error
