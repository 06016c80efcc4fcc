"""Tables as people save them, and logs without rewards or episodes."""

import datetime
import json

import gin
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from acmelike.config import recipe_files
from acmelike.datasets.reading import read_episodes
from acmelike.errors import UsageError
from acmelike.utils import limits
from tests.datasets.logs import read, read_text, refusal

CLEAN = 'obs_0,obs_1,action,reward,terminated\n1.5,1234,0.125,-1,0\n2.25,7,1.125,2,1\n'
GERMAN = CLEAN.replace(',', ';').replace('.', ',')
PLANT = {'observation': 'level', 'action': 'valve', 'reward': '-level'}


@pytest.mark.parametrize(
  'text',
  [
    CLEAN.replace('\n', '\r\n'),
    CLEAN.replace('\n', '\r'),
    CLEAN.replace(',', '\t').encode('utf-16'),
    CLEAN.replace(',', ', '),
    CLEAN.replace('\n', ',\n'),
    CLEAN.replace('1234', '"1,234"').replace('-1', '\u22121'),
    CLEAN.replace('\n', ',"a, ""b""\nc"\n').replace('"a, ""b""\nc"', 'note', 1),
    CLEAN.replace('obs_0,obs_1', 'Obs[0] (m),Obs[1] (°C)').encode('cp1252'),
    CLEAN.upper().replace(',0\n', ',FALSE\n').replace(',1\n', ',TRUE\n'),
    CLEAN.replace(',0\n', ',N\n').replace(',1\n', ',Y\n'),
    'Reward log, line 2\n\n' + CLEAN.replace('\n', '\n,,,,\n\n'),
    '\ufeffsep=;\nTitle;;;;\n' + GERMAN,
    GERMAN.replace('1234', '1.234'),
  ],
)
def test_a_spreadsheets_csv_reads_like_a_clean_one(tmp_path, text):
  episodes = read_text(tmp_path, text)
  assert_array_equal(episodes.observations[:2], [[1.5, 1234], [2.25, 7]])
  assert_array_equal(episodes.actions, [[0.125], [1.125]])
  assert_array_equal(episodes.rewards, [-1, 2])
  assert_array_equal(episodes.terminated, [True])


@pytest.mark.parametrize(
  ('text', 'words'),
  [
    ('obs,action,reward\n\n1,2,3\n\n1,,3\n', "row 5, column 'action': it is empty"),
    ('obs,action,reward\n1,2,3\n1,5,2,3\n', 'row 3: it has more cells'),
    ('obs,action,reward,x\n1,2,3,4\n1,2,3', 'row 3: it has fewer cells'),
    ('obs,action,reward,x\n1,2,3,"a\n1,2,3,b\n', 'row 2: a quote'),
    ('obs,action,reward,done\n1,2,3,2\n', "'2' is neither true nor false"),
    ('obs,action,reward\n1,2,3\nF,2,3\n', "'F' is not a finite number"),
    ('obs,action,reward\n"[1, 2]",2,3\n"[1, 2]",2,3\n[1],2,3', "row 4, column 'obs'"),
    ('obs\taction\treward\n1,234\t2\t3\n', "'1,234' may have a decimal comma"),
    ('obs,state,action,reward\n1,2,3,4\n', "'obs', 'state' are ambiguous"),
    ('obs_0,Obs 0,action,reward\n1,2,3,4\n', "'obs_0', 'Obs 0' are ambiguous"),
    ('obs,action,reward,Rewards\n1,2,3,4\n', 'Bind Layout.reward'),
    ('obs,action\n1,2\n', 'Bind Layout.reward'),
    ('obs_0,obs_1,next_obs_0,action,reward\n1,2,3,4,5\n', "to match 'obs_1'"),
    ('episode,obs,action,reward\n0,1,2,3\n0,1,,\n0,1,2,3\n', "row 3, column 'action'"),
    ('step,obs,action,reward\n3,1,2,3\n2,1,2,3\n1,1,2,3\n', 'Sort the rows'),
    ('obs,action,reward\n', 'holds no steps'),
    ('1,2,3\n4,5,6\n', 'no header'),
  ],
)
def test_bad_tables(tmp_path, text, words):
  message = refusal(read_text, tmp_path, text)
  assert words in message
  assert 'log.csv' in message


@pytest.mark.parametrize('cell', ['[1.0, 2.0]', '[1. 2.]', '(1, 2)'])
def test_vectors_in_cells(tmp_path, cell):
  episodes = read_text(tmp_path, f'obs,action,reward\n"{cell}",0,0\n')
  assert_array_equal(episodes.observations[0], [1, 2])


@pytest.mark.parametrize(
  'encoding', ['utf-8', 'utf-8-sig', 'utf-16', 'utf-32', 'cp1252']
)
@pytest.mark.parametrize('name', ['°C', 'm³', 'Größe', 'é', '€ ½'])
def test_the_encoding_of_a_small_file(tmp_path, encoding, name):
  text = f'{name},action,reward\n1,2,3\n'.encode(encoding)
  assert read_text(tmp_path, text, observation=name).observation_columns == (name,)
  (tmp_path / 'a.gin').write_text(f"A = '{name}'", encoding)
  assert recipe_files.read(tmp_path / 'a.gin') == f"A = '{name}'"


def test_rows_that_were_added_in_another_encoding(tmp_path):
  start = 'Höhe,action,reward,episode\n1,2,3,ä\n'.encode()
  text = start + '1,2,3,ö\n1,2,3,ü\n'.encode('cp1252')
  assert_array_equal(read_text(tmp_path, text, observation='Höhe').lengths, [1, 1, 1])


def test_nested_columns(tmp_path):
  record = {'obs': {'probe': [1, 2], 'speed': 3}, 'action': 0.5, 'info': {'cost': 4}}
  record |= {'reward': 1, 'next_obs': {'speed': 6, 'probe': [4, 5]}}
  (tmp_path / 'a.jsonl').write_text(json.dumps(record))
  pq.write_table(pa.Table.from_pylist([record]), tmp_path / 'a.parquet')
  for path in tmp_path.iterdir():
    assert_array_equal(read(path).observations, [[1, 2, 3], [4, 5, 6]])
    assert_array_equal(read(path).costs, [4])
  deep = '{"a":' * 5000 + '1' + '}' * 5000
  assert 'nested too deeply' in refusal(read_text, tmp_path, deep, 'deep.jsonl')


def test_a_closing_row_is_a_final_observation(tmp_path):
  text = 'episode,obs,action,reward,terminal\na,1,0,1,0\na,2,,,1\nb,3,1,1,0\nb,4,,,\n'
  episodes = read_text(tmp_path, text)
  assert_array_equal(episodes.observations[:, 0], [1, 2, 3, 4])
  assert_array_equal(episodes.terminated, [True, False])
  assert episodes.has_final_observation.all()
  assert not episodes.dropped
  assert episodes.locate(1).endswith('log.csv, row 4')


def test_done_at_a_shared_longest_length_is_a_time_limit(tmp_path):
  text = 'obs,action,reward,done\n' + ''.join(f'0,0,0,{x}\n' for x in '00101001')
  assert_array_equal(read_text(tmp_path, text).terminated, [False, True, False])
  assert read_text(tmp_path, text, terminated='done').terminated.all()
  assert not read_text(tmp_path, text, truncated='done').terminated.any()


@pytest.mark.parametrize('following', ['next_obs', 'unused'])
def test_episodes_that_take_turns_are_regrouped(tmp_path, following):
  rows = [
    f'{unit},{x + t},{x + t + 1},0,0\n'
    for t in range(3)
    for unit, x in (('a', 0), ('b', 10))
  ]
  text = f'unit,obs,{following},action,reward\n' + ''.join(rows)
  episodes = read_text(tmp_path, text, episode='unit')
  last = 2 + (following == 'next_obs')
  assert_array_equal(
    episodes.observations[:, 0], [0, 1, 2, last, 10, 11, 12, 10 + last]
  )
  assert episodes.locate(3).endswith('row 3')


def test_missing_rows_cut(tmp_path):
  counted = 'step,obs,action,reward\n' + ''.join(f'{t},0,0,0\n' for t in '012456701')
  assert_array_equal(read_text(tmp_path, counted).lengths, [3, 4, 2])
  episodes = read_text(
    tmp_path, 'obs,next_obs,action,reward\n1,2,0,0\n2,3,0,0\n5,6,0,0'
  )
  assert_array_equal(episodes.observations[:, 0], [1, 2, 3, 5, 6])


def test_file_ends(tmp_path):
  (tmp_path / '1.csv').write_text('episode,obs_a,obs_b,action,reward\n0,1,2,0,0\n')
  (tmp_path / '2.csv').write_text('episode,obs_b,OBS_A,action,reward\n0,4,3,0,0\n')
  assert_array_equal(read(tmp_path).lengths, [1, 1])
  joined = read(tmp_path, cut_at_file_ends=False)
  assert_array_equal(joined.observations, [[1, 2], [3, 4], [3, 4]])
  (tmp_path / '3.csv').write_text('episode,obs_a,obs_b,action,reward\n1,5,6,0,0\n')
  assert_array_equal(read(tmp_path).lengths, [2, 1])
  assert_array_equal(read(tmp_path, cut_at_file_ends=True).lengths, [1, 1, 1])


@pytest.mark.parametrize(
  ('style', 'given'),
  [
    ('%Y-%m-%d %H:%M:%S', None),
    ('%Y-%m-%dT%H:%M:%S+02:00', None),
    ('%d.%m.%Y %H:%M', None),
    ('%H:%M:%S', None),
    ('%m/%d/%Y %H:%M', '%m/%d/%Y %H:%M'),
    ('%Y%m%d%H%M', '%Y%m%d%H%M'),
  ],
)
def test_time_gaps(tmp_path, style, given):
  start, minute = datetime.datetime(2024, 3, 1, 8, 58), datetime.timedelta(minutes=1)
  times = [start + i * minute for i in (0, 1, 2, 9, 10, 3, 4, 5)]
  text = 'Time,level,valve\n' + ''.join(f'{t:{style}},1,2\n' for t in times)
  layout = {**PLANT, 'max_time_gap': 60, 'time_format': given}
  assert_array_equal(read_text(tmp_path, text, **layout).lengths, [3, 2, 3])
  table = pa.table({'time': times, 'level': [1] * 8, 'valve': [2] * 8})
  pq.write_table(table, tmp_path / 'a.parquet')
  assert_array_equal(read(tmp_path / 'a.parquet', **layout).lengths, [3, 2, 3])


def test_times_that_cannot_be_meant_so(tmp_path):
  def attempt(times, gap):
    text = 'time,level,valve\n' + ''.join(f'{t},1,2\n' for t in times)
    return read_text(tmp_path, text, **PLANT, max_time_gap=gap)

  assert_array_equal(attempt([0.1, 0.2, 0.3, 0.4, 0.6], 0.1).lengths, [4, 1])
  assert 'Layout.time_format' in refusal(attempt, ['01/02/2024 10:00'], 60)
  assert 'would cut at most rows' in refusal(attempt, [0, 1000, 2000], 2)
  assert 'count of days' in ' '.join(attempt([45352.001, 45352.002], 90).guesses)


def test_dropping_rows_splits_there_and_shifts_nothing(tmp_path, monkeypatch):
  monkeypatch.setattr(limits, 'BLOCK_BYTES', 40)
  for seed in range(5):
    bad = np.random.default_rng(seed).random(90) < 0.15
    faults = ['{},Bad', '{}', ',1', '{},1,2']
    rows = [(faults[i % 4] if bad[i] else '{},1').format(i) for i in range(90)]
    text = 'level,valve\n' + '\n'.join(rows)
    episodes = read_text(tmp_path, text, **PLANT, episode_length=10, drop_bad_rows=True)
    kept = np.flatnonzero(~bad)
    assert_array_equal(episodes.rewards, -kept)
    starts = (np.diff(kept, prepend=-2) > 1) | (kept % 10 == 0)
    assert_array_equal(episodes.starts, np.flatnonzero(starts))
    assert sum(episodes.dropped.values()) == bad.sum()
    for step, row in enumerate(kept):
      assert episodes.locate(step).endswith(f'row {row + 2}')


SENSORS = 'Tank Level (m),v_0,v_1,reward\n1,2,3,9\n4,5,7,9\n'
MAPPED = {'observation': 'tank level', 'action': 'v_*'}


@pytest.mark.parametrize(
  ('formula', 'expected'),
  [
    ('Tank Level (m)', [1, 4]),
    ('-tank_level', [-1, -4]),
    ('-abs(`Tank Level (m)` - 2) ** 2 / 2', [-0.5, -2]),
    ('v[1] if 0 < tank_level < 2 and not v_0 == 0 else max(v_0, 6)', [3, 6]),
    ('(tank_level > 2) - (tank_level < 2)', [-1, 1]),
    ('0', [0, 0]),
    (['v_0', 'v_1'], [5, 12]),
    (lambda columns: columns['v_0'] * columns['tank_level'], [2, 20]),
  ],
)
def test_computed_rewards_and_costs(tmp_path, formula, expected):
  episodes = read_text(tmp_path, SENSORS, **MAPPED, reward=formula, cost=formula)
  assert_allclose([episodes.rewards, episodes.costs], [expected, expected])
  assert episodes.action_columns == ('v_0', 'v_1')


@pytest.mark.parametrize(
  ('formula', 'words'),
  [
    ('__import__("os").getcwd()', 'is not allowed'),
    ('v_0.real', 'is not allowed'),
    ('1 +', 'neither a column nor arithmetic'),
    ('-' * 999 + '1', 'neither a column nor arithmetic'),
    ('9 ** 9 ** 9', 'row 2: the reward comes out as not a finite number'),
    ('1 / (v_0 - 5)', 'row 3: the reward comes out'),
    ('rewad + 1', "Did you mean 'reward'"),
    (lambda columns: columns['v_0'] - columns['v_0'].mean(), 'that row alone'),
    (lambda columns: 1 / 0, 'Layout.reward raised ZeroDivisionError'),
  ],
  ids=lambda value: str(value)[:9],
)
def test_bad_formulas(tmp_path, formula, words):
  assert words in refusal(read_text, tmp_path, SENSORS, **MAPPED, reward=formula)


def test_discrete_actions_on_request(tmp_path):
  whole = read_text(tmp_path, SENSORS, **MAPPED, discrete_actions=True).actions
  assert_array_equal(whole, np.int32([[2, 3], [5, 7]]), strict=True)
  text = 'obs,action,reward\n0,1,0\n'
  assert read_text(tmp_path, text, discrete_actions=False).actions.shape == (1, 1)
  message = refusal(read_text, tmp_path, text + '0,1.5,0', discrete_actions=True)
  assert "row 3, column 'action': 1.5 is not a whole number" in message


def test_gin_binds_the_layout(tmp_path):
  (tmp_path / 'a.csv').write_text(SENSORS)
  gin.parse_config("Layout.observation = ['v_1', 'v_0']\nLayout.action = 'tank level'")
  try:
    assert_array_equal(read_episodes(tmp_path).observations[0], [3, 2])
  finally:
    gin.clear_config()


def timed(*times):
  return '\n'.join(['timestamp,level,valve', *(f'{time},1.5,0.5' for time in times)])


def test_a_time_column_checks_the_order_though_nothing_asked_for_it(tmp_path):
  newest_first = timed('10:03', '10:02', '10:01', '10:00')
  with pytest.raises(UsageError, match=r'row 3.*oldest first'):
    read_text(tmp_path, newest_first, **PLANT)
  assert list(read_text(tmp_path, newest_first, **PLANT, time=[]).lengths) == [4]
  uneven = timed('10:00', '10:01', '10:02', '13:00', '13:01', 'Total')
  assert list(read_text(tmp_path, uneven, **PLANT).lengths) == [3, 2]


def test_patterns_find_a_spreadsheets_headers_and_their_order_is_kept(tmp_path):
  text = 'Füllstand;Flow out (m³/h);Flow in;Valve\n1.200;2;3;4\n950;2;3;5\n'
  layout = {'observation': ['flow_*', 'füllstand'], 'action': 'valve', 'reward': '0'}
  episodes = read_text(tmp_path, text.encode('cp1252'), **layout)
  assert episodes.observation_columns == ('Flow out (m³/h)', 'Flow in', 'Füllstand')
  assert any("'1.200' is taken to have a decimal point" in x for x in episodes.guesses)
