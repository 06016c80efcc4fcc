"""Several costs in one table: bound as a dictionary, or recognised by their names."""

import numpy as np
import pytest
from numpy.testing import assert_equal

from acmelike.core.costs import MAX_COSTS
from acmelike.datasets import Dataset, Layout
from acmelike.sources.offline import OfflineData
from acmelike.utils import limits
from tests.datasets.logs import WRITERS, random_log, read, read_text, refusal, write


def log(*columns):
  """Three steps. The extra column i holds i + 1, 0 and 2."""
  rows = [
    ['obs', 'action', 'reward', *columns],
    [0.1, 0.5, 1, *range(1, len(columns) + 1)],
    [0.7, 0.2, 3, *[0] * len(columns)],
    [0.4, 0.9, 2, *[2] * len(columns)],
  ]
  return ''.join(','.join(map(str, row)) + '\n' for row in rows)


def said(episodes):
  return ' '.join(episodes.guesses)


@pytest.mark.parametrize('suffix', WRITERS)
def test_every_format_gives_them(tmp_path, suffix, monkeypatch):
  monkeypatch.setattr(limits, 'BLOCK_BYTES', 1000)
  arrays, _ = random_log(0)
  heat = arrays.pop('costs')
  arrays |= {'cost_wear': heat > 0.5, 'infos/cost/heat': heat}
  path = write(tmp_path / f'log.{suffix}', arrays)
  episodes = read(path)
  assert_equal(episodes.costs, {'heat': heat, 'wear': heat > 0.5})
  assert {x.dtype for x in episodes.costs.values()} == {np.dtype(np.float64)}
  assert "heat = 'infos/cost/heat'; wear = 'cost_wear'" in said(episodes)
  assert 'Not learned from' not in said(episodes)
  bound = read(path, cost={'both': ['cost_wear', 'infos/cost/heat']})
  assert_equal(bound.costs, {'both': heat + (heat > 0.5)})


@pytest.mark.parametrize(
  ('column', 'name'),
  [
    ('cost_heat', 'heat'),
    ('cost/heat', 'heat'),
    ('costs.heat', 'heat'),
    (' Cost Heat (kJ)', 'heat'),
    ('COST-HEAT', 'heat'),
    ('costHeat', 'heat'),
    ('info.cost.heat', 'heat'),
    ('Cost: Joint 1', 'joint_1'),
    ('cost/left-arm', 'left-arm'),
    ('cost2', '2'),
  ],
)
def test_spellings(tmp_path, column, name):
  assert_equal(read_text(tmp_path, log(column)).costs, {name: [1, 0, 2]})


def test_what_is_about_a_cost_is_not_one(tmp_path):
  others = (
    'cost_limit cost_heat_limit cost_total CostSoFar cost_heat_cumsum cost_to_go '
    'cost_sum cost_center total_cost costume COSTUME obs_cost_heat'
  )
  episodes = read_text(tmp_path, log('cost_heat', *others.split()), observation='obs')
  assert list(episodes.costs) == ['heat']
  assert "by their names or other uses: 'cost_limit'" in said(episodes)
  assert read_text(tmp_path, log('cost_limit')).costs is None


@pytest.mark.parametrize(
  ('layout', 'names'),
  [
    ({'observation': ['obs', 'cost_fuel']}, ['heat']),
    ({'reward': 'reward - cost_fuel'}, ['heat']),
    ({'reward': lambda row: row['reward']}, ['fuel', 'heat']),
    ({'cost': []}, []),
  ],
)
def test_a_column_with_another_use_is_not_one(tmp_path, layout, names):
  episodes = read_text(tmp_path, log('cost_heat', 'cost_fuel'), **layout)
  assert list(episodes.costs or ()) == names


def test_one_cost_stays_one(tmp_path):
  text = log('cost_heat', 'cost_wear', 'cost')
  episodes = read_text(tmp_path, text)
  assert_equal(episodes.costs, [3, 0, 2])
  assert "bind Layout.cost = {'heat': 'cost_heat', 'wear'" in said(episodes)
  summed = read_text(tmp_path, text, cost=['cost_heat', 'cost_wear'])
  assert_equal(summed.costs, [3, 0, 4])


@pytest.mark.parametrize(
  ('columns', 'words'),
  [
    (['cost_heat', 'info/cost/heat', 'cost_wear'], "could each be 'heat'"),
    ([f'cost_{i}' for i in range(MAX_COSTS + 1)], 'columns look like them'),
  ],
)
def test_none_is_chosen_among_doubtful_ones(tmp_path, columns, words):
  episodes = read_text(tmp_path, log(*columns))
  assert episodes.costs is None
  assert words in said(episodes)


def test_as_many_are_recognised_as_a_limit_takes(tmp_path):
  columns = [f'cost_{i}' for i in range(MAX_COSTS)]
  assert len(read_text(tmp_path, log(*columns)).costs) == MAX_COSTS


def test_only_a_bound_cost_makes_rows_bad(tmp_path):
  text = log('cost_heat', 'cost_wear') + '0.3,0.1,5,4,\n0.8,0.6,1,5,1\n'
  episodes = read_text(tmp_path, text, drop_bad_rows=True)
  assert_equal(episodes.costs, {'heat': [1, 0, 2, 4, 5]})
  assert "'cost_wear' is not taken for a cost" in said(episodes)
  assert 'log.csv, row 5' in said(episodes)
  cost = {'heat': 'cost_heat', 'wear': 'cost_wear > 1'}
  assert "row 5, column 'cost_wear'" in refusal(read_text, tmp_path, text, cost=cost)
  episodes = read_text(tmp_path, text, cost=cost, drop_bad_rows=True)
  assert_equal(episodes.costs, {'heat': [1, 0, 2, 5], 'wear': [1, 0, 1, 0]})


@pytest.mark.parametrize('suffix', ['h5', 'npz'])
def test_an_array_that_is_not_about_steps_is_left_out(tmp_path, suffix):
  arrays, _ = random_log(0)
  heat = arrays.pop('costs')
  arrays |= {'cost_heat': heat[:, None], 'cost_grid': np.ones(2), 'cost_gain': 3.0}
  assert_equal(read(write(tmp_path / f'log.{suffix}', arrays)).costs, {'heat': heat})


def test_costs_stay_with_their_steps(tmp_path):
  text = (
    'episode,obs,action,reward,cost_heat\n'
    '1,.1,.5,1,10\n2,.7,.2,2,20\n1,.3,.9,3,30\n2,.5,.4,4,40\n1,.2,,,\n2,.6,,,\n'
    'Total,,,10,\n'
  )
  episodes = read_text(tmp_path, text)
  assert_equal(episodes.rewards, [1, 3, 2, 4])
  assert_equal(episodes.costs, {'heat': [10, 30, 20, 40]})


def test_a_cost_must_be_in_every_file(tmp_path):
  (tmp_path / '1.csv').write_text(log('cost_heat', 'cost_wear'))
  (tmp_path / '2.csv').write_text(log('cost_fuel', 'Cost Heat'))
  episodes = read(tmp_path)
  assert_equal(episodes.costs, {'heat': [1, 0, 2, 2, 0, 2]})
  assert "1.csv lacks them: 'cost_fuel'" in said(episodes)
  assert '2.csv, row 2' in said(episodes)


def test_what_may_be_a_running_total_is_pointed_out(tmp_path):
  arrays, _ = random_log(0)
  heat = arrays.pop('costs')
  arrays |= {'cost_heat': heat, 'cost_wear': heat.cumsum()}
  words = said(read(write(tmp_path / 'log.csv', arrays)))
  assert "'cost_wear' never falls" in words
  assert "'cost_heat' never falls" not in words


def test_a_dictionary_takes_all_that_one_cost_does(tmp_path):
  cost = {'a': 'x', 'b': ['x', 'y'], 'c': 'abs(y) > 1', 'D': lambda row: 2 * row['x']}
  assert_equal(
    read_text(tmp_path, log('x', 'y', 'cost'), cost=cost).costs,
    {'a': [1, 0, 2], 'b': [3, 0, 4], 'c': [1, 0, 1], 'D': [2, 0, 4]},
  )


@pytest.mark.parametrize(
  ('cost', 'words'),
  [
    ({}, 'needs a name'),
    ({'too hot': 'x'}, 'needs a name'),
    ({f'c{i}': 'x' for i in range(11)}, '10 costs at most'),
    ({'heat': 3}, "Layout.cost['heat'] must be a string"),
    ({'heat': []}, "Layout.cost['heat'] must name at least one"),
    ({'heat': 'z'}, "no column 'z', which Layout.cost['heat'] names"),
    ({'heat': '1 / x'}, "row 3: the cost['heat'] comes out as not a finite"),
  ],
)
def test_a_bad_dictionary(tmp_path, cost, words):
  assert words in refusal(read_text, tmp_path, log('x'), cost=cost)


@pytest.mark.parametrize('older', [{}, {'drop_summary_rows': False, 'unit': []}])
def test_data_is_unchanged_for_a_run_that_ignored_them(tmp_path, older):
  path = tmp_path / 'log.csv'

  def load(spec=None, **layout):
    dataset = Dataset(str(path), layout=Layout(**layout))
    return OfflineData(dataset, lambda name: None, seed=0, stored_spec=spec)

  text = log('cost_heat', 'note') + '1.2,1.6,6,3,Total\n'
  path.write_text(text)
  before = load(cost=[], **older)
  stored, own = before.fingerprint(), load().fingerprint()
  assert stored != own
  assert load(before.spec).had_fingerprint(stored)
  path.write_text(text.replace('0.7', '0.8'))
  assert not load(before.spec).had_fingerprint(stored)
  path.write_text(text.replace('3,0,0', '3,1,0'))
  assert not load().had_fingerprint(own)
