"""Summary rows are not steps."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from acmelike.utils import limits
from tests.datasets import logs
from tests.datasets.logs import read, refusal
from tests.datasets.tabular.plant_logs import (
  VALUES,
  assert_reads_as,
  each_format,
  minutes,
  steps,
  summary,
  write,
)

PARTS = [steps(5, seed, episode=seed + 1) for seed in range(4)]
ALL = [row for part in PARTS for row in part]


def with_each(make):
  return [row for part in PARTS for row in (*part, make(part))]


SUMMARIES = {
  'total': [*ALL, summary(ALL, episode='Total')],
  'above': [summary(ALL, episode='Summe'), *ALL],
  'unknown word': [*ALL, summary(ALL, episode='Összesen')],
  'unknown mean': [*ALL, summary(ALL, np.mean, episode='Átlag')],
  'no label': [*ALL, summary(ALL)],
  'reward alone': [*ALL, {'episode': 'TOTAL:', 'reward': 3}],
  'all summed': [*ALL, summary(ALL, episode=50)],
  'last label': [*ALL, summary(ALL, np.mean, episode=4)],
  'in a remark': [*ALL, summary(ALL, np.max, episode=4, remark='Max')],
  'several': [
    *ALL,
    *(summary(ALL, f, episode=f.__name__) for f in (np.sum, np.mean, np.std, np.min)),
  ],
  'subtotals': with_each(lambda p: summary(p, episode=f'{p[0]["episode"]} Total')),
  'blank subtotals': [*with_each(summary), summary(ALL)],
  'bare subtotals': with_each(lambda p: summary(p, episode=p[0]['episode'])),
  'bare means': with_each(lambda p: summary(p, np.mean, episode=p[0]['episode'])),
}


@each_format
@pytest.mark.parametrize('case', SUMMARIES)
def test_summary_rows_are_not_steps(tmp_path, kind, case):
  episodes = read(write(tmp_path, SUMMARIES[case], kind))
  assert_reads_as(episodes, PARTS)
  assert episodes.dropped == {'a summary of other rows': len(SUMMARIES[case]) - 20}


@pytest.mark.parametrize('label', [{}, {'time': 'Total'}, {'time': 'Yfirlit'}])
@pytest.mark.parametrize('function', [np.sum, np.mean])
def test_a_summary_of_a_log_without_episodes(tmp_path, monkeypatch, label, function):
  monkeypatch.setattr(limits, 'BLOCK_BYTES', 200)
  rows = steps(90, **({'time': minutes} if label else {}))
  path = write(tmp_path, [*rows, summary(rows, function, **label)])
  assert_reads_as(read(path), [rows])
  assert len(read(path, drop_summary_rows=False).rewards) == 91


def test_a_total_of_equal_rewards_and_rows_keep_their_places(tmp_path):
  rows = [row | {'reward': 1} for row in ALL]
  path = write(tmp_path, [summary(rows, episode='Total'), *rows])
  assert read(path).rewards.sum() == 20
  assert read(path).locate(0).endswith('row 3')
  assert len(read(path, reward='-abs(obs_0 - 10)').rewards) == 20


def test_next_observations_outlast_a_summary(tmp_path):
  text = 'episode,obs,next_obs,action,reward\n0,1,2,0,1\n0,2,3,0,1\nSum,3,5,0,2\n'
  episodes = logs.read_text(tmp_path, text + '1,7,8,0,1\n1,8,9,0,1\nSum,15\n')
  assert_array_equal(episodes.observations[:, 0], [1, 2, 3, 7, 8, 9])


def test_a_row_that_may_be_a_summary_is_refused(tmp_path):
  path = write(tmp_path, [*ALL, steps(1, 9, episode='Budget')[0]])
  assert 'row 22' in refusal(read, path)
  assert_reads_as(read(path, drop_bad_rows=True), PARTS)
  assert len(read(path, drop_summary_rows=False).rewards) == 21
  path = write(tmp_path, [*steps(9, name='a'), *steps(1, 9, name='Total')])
  assert 'may be a summary' in refusal(read, path)


def test_steps_that_only_sound_like_summaries_stay(tmp_path):
  rows = steps(12, mode=lambda i: ['eco', 'eco', 'max', 'average'][i % 4])
  assert_reads_as(read(write(tmp_path, rows)), [rows])
  parts = [steps(4, i, episode=name) for i, name in enumerate(['Max', 'total recall'])]
  assert_reads_as(read(write(tmp_path, parts[0] + parts[1])), parts)


@pytest.mark.parametrize('seed', range(20))
def test_small_whole_numbers_are_not_summaries_by_chance(tmp_path, seed):
  rng = np.random.default_rng(seed)
  rows = [
    dict(zip(VALUES, rng.integers(0, 3, 4), strict=True))
    | {'episode': i // 4, 'weather': rng.choice(['sun', 'rain', 'average'])}
    for i in range(40)
  ]
  assert_array_equal(read(write(tmp_path, rows)).lengths, [4] * 10)


def busy(count, seed=0):
  rows = steps(count, seed)
  return [row | {n: abs(row[n]) for n in ('action', 'reward')} for row in rows]


def with_last_level(rows):
  return summary(rows) | {name: rows[-1][name] for name in ('obs_0', 'obs_1')}


@pytest.mark.parametrize(
  'footer',
  [
    lambda rows: [with_last_level(rows)],
    lambda rows: [rows[-1] | {'reward': summary(rows)['reward']}],
    lambda rows: [summary(rows) | {'obs_0': 0, 'obs_1': 0}],
    lambda rows: [summary(rows, f) for f in (np.min, np.max, np.mean)],
    lambda rows: [summary(rows, f) for f in (np.max, np.min)],
    lambda rows: [summary(rows, f) for f in (len, np.mean, np.std, np.min, np.max)],
  ],
)
def test_footers_without_labels(tmp_path, footer):
  rows = busy(40)
  assert_reads_as(read(write(tmp_path, rows + footer(rows))), [rows])
  assert_reads_as(read(write(tmp_path, footer(rows) + rows)), [rows])


def test_subtotals_with_the_last_level(tmp_path):
  parts = [busy(20, seed) for seed in range(3)]
  rows = [row for part in parts for row in (*part, with_last_level(part))]
  assert_reads_as(read(write(tmp_path, rows)), parts)


def test_steps_at_the_extremes_stay(tmp_path):
  idle, flat_out = dict.fromkeys(VALUES, 0), dict.fromkeys(VALUES, 50)
  for rows in (
    [*busy(40), idle, idle, idle],
    [*busy(20), idle, flat_out, *busy(20, 1), idle, flat_out],
    [row | {'reward': 1 if i < 30 else 30} for i, row in enumerate(busy(31))],
  ):
    assert_reads_as(read(write(tmp_path, rows)), [rows])


@pytest.mark.parametrize('notes', [['Total', 'Total'], ['Shift total'], ['Avg.']])
def test_a_labelled_footer_that_sums_up_nothing_is_refused(tmp_path, notes):
  rows = steps(20)
  footer = [steps(1, 5 + i, note=note)[0] for i, note in enumerate(notes)]
  assert 'row 22: it is labelled' in refusal(read, write(tmp_path, rows + footer))
  rows[-1]['note'] = 'total power loss'
  assert_reads_as(read(write(tmp_path, rows)), [rows])


def test_a_total_of_rewards_beside_zeros(tmp_path):
  rows = busy(40)
  total = dict.fromkeys(VALUES, 0) | {'reward': summary(rows)['reward']}
  assert_reads_as(read(write(tmp_path, [*rows, total])), [rows])


def test_a_bonus_that_equals_the_rewards_before_it_is_a_step(tmp_path):
  rows = [row | {'reward': 1} for row in steps(40)]
  rows.append(dict.fromkeys(VALUES, 0) | {'reward': 40})
  assert_reads_as(read(write(tmp_path, rows)), [rows])


def test_a_last_step_that_equals_the_sum_of_equal_rewards_is_a_step(tmp_path):
  rows = [row | {'reward': 0.1} for row in steps(10)]
  rows.append(dict.fromkeys(VALUES, 0) | {'reward': 1.0})
  assert_reads_as(read(write(tmp_path, rows)), [rows])
