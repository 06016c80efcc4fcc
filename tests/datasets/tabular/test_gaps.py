"""Gaps in time end episodes."""

import datetime

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tests.datasets.logs import read
from tests.datasets.tabular.plant_logs import (
  START,
  assert_reads_as,
  each_format,
  minutes,
  steps,
  write,
)


def styled(style):
  return lambda time: {'timestamp': f'{time:{style}}'}


CLOCKS = {
  **{
    style: styled(style)
    for style in (
      '%Y-%m-%d %H:%M:%S',
      '%d/%m/%Y %H:%M',
      '%m/%d/%y %I:%M:%S %p',
      '%d-%b-%Y %H:%M:%S.%f',
      '%a, %d %B %Y %H:%M:%S +0100',
      '%a %b %d %H:%M:%S CET %Y',
      '%d. Okt%m. %Y %H:%M',
      '%Y%m%d%H%M',
      '%Y-%m-%d_%H-%M-%S',
      '%Y%m%dT%H%M%S',
    )
  },
  'typed': lambda time: {'timestamp': time},
  'any name': lambda time: {'Aufgezeichnet': time},
  'two columns': lambda time: {'Date': f'{time:%d.%m.%Y}', 'Time': f'{time:%H:%M}'},
  'seconds': lambda time: {'time_s': (time - START).total_seconds()},
  'milliseconds': lambda time: {'ts': int(1000 * time.timestamp())},
  'days': lambda time: {'Date': 46023 + (time - START) / datetime.timedelta(1)},
  't': lambda time: {'t': (time - START).total_seconds() / 3600},
  'with a unit': lambda time: {'time': f'{(time - START).total_seconds():.0f} s'},
}


@each_format
@pytest.mark.parametrize('clock', CLOCKS)
def test_a_gap_in_time_ends_an_episode(tmp_path, kind, clock):
  # The hour changes in the first part, and the day in the second.
  times = [minutes(i + j) for j in (0, 31 * 1440 + 900) for i in range(5)]
  rows = [CLOCKS[clock](time) | row for time, row in zip(times, steps(10), strict=True)]
  assert_reads_as(read(write(tmp_path, rows, kind)), [rows[:5], rows[5:]])


def at(times):
  return steps(len(times), time=lambda i: float(times[i]))


@pytest.mark.parametrize('seed', range(3))
def test_only_what_stands_apart_from_the_rhythm_is_a_gap(tmp_path, seed):
  rng = np.random.default_rng(seed)
  rhythms = [
    np.diff(np.arange(301) + rng.uniform(-0.4, 0.4, 301)),
    rng.exponential(size=300),
    rng.lognormal(size=300),
    rng.choice([1, 2, 5, 10], 300),
    np.resize([1, 1, 1, 1, 3], 300),
    np.repeat([1, 30], [250, 50]),
    1 + (rng.random(300) < 0.02),
  ]
  for advance in rhythms:
    assert read(write(tmp_path, at(advance.cumsum()))).lengths == [300]
    times = advance.cumsum() + 2000 * (np.arange(300) >= 100)
    assert_array_equal(read(write(tmp_path, at(times))).lengths, [100, 200])


def test_short_and_frequent_gaps_and_the_bindings_that_overrule(tmp_path):
  path = write(tmp_path, at([0, 1, 2, 3, 8, 9, 10, 11]))
  assert_array_equal(read(path).lengths, [4, 4])
  assert_array_equal(read(path, time='time').lengths, [4, 4])
  assert read(path, max_time_gap=5).lengths == read(path, time=[]).lengths == [8]
  shifts = [1440 * day + i for day in range(9) for i in range(3)]
  assert_array_equal(read(write(tmp_path, at(shifts))).lengths, [3] * 9)


@pytest.mark.parametrize(
  'columns',
  [
    {'time': lambda i: f'{minutes(890 + i):%H:%M}'},  # Over midnight.
    {'time': lambda i: int(f'{minutes(i):%H%M}')},
    {'time': lambda i: f'{minutes(i // 3)}'},  # Coarser than the steps.
    {'date': lambda i: f'2026-01-0{1 + i // 24}', 'hour': lambda i: i % 24},
    {'date': lambda i: f'{2020 + i // 12}-{1 + i % 12:02}-01'},
    {'time': lambda i: i + i % 3 / 5 + 300 * (i > 30), 'step': int},  # A computer's.
    {'T': lambda i: 20 + i / 10 + 5 * (i > 30)},
    {'serviced': lambda i: '2025-03-01' if i < 30 else '2026-01-01'},
    {'time': minutes, 'pump': lambda i: i % 2, 'order_id': lambda i: i % 7},
  ],
)
def test_an_unbroken_log_stays_whole(tmp_path, columns):
  rows = steps(72, **columns)
  assert_reads_as(read(write(tmp_path, rows)), [rows])


@each_format
@pytest.mark.parametrize(
  ('name', 'start', 'beat', 'lengths'),
  [
    ('logged_at', 1_700_000_000, 1, [9, 9]),
    ('epoch', 1_700_000_000, 60, [9, 9]),
    ('createdAt', 1_700_000_000_000, 1, [9, 9]),
    ('Erfasst', 1_700_000_000, 60, [9, 9]),
    ('epoch', 0, 1, [18]),  # Of training.
    ('order', 1_700_000_000, 1, [18]),
  ],
)
def test_unix_times_under_other_names(tmp_path, kind, name, start, beat, lengths):
  rows = steps(18, **{name: lambda i: start + beat * i + 2_600_000 * (i >= 9)})
  assert_array_equal(read(write(tmp_path, rows, kind)).lengths, lengths)


@each_format
@pytest.mark.parametrize('weekday', [False, True])
def test_a_time_in_parts(tmp_path, kind, weekday):
  def hours(i):
    return START + datetime.timedelta(
      days=20, hours=i + (i >= 400 and not weekday) * 50
    )

  parts = {
    name: lambda i, name=name: getattr(hours(i), name)
    for name in ('year', 'month', 'day', 'hour')
  }
  if weekday:
    parts['day'] = lambda i: hours(i).isoweekday()
  rows = steps(500, **parts)
  expected = [rows] if weekday else [rows[:400], rows[400:]]
  assert_reads_as(read(write(tmp_path, rows, kind)), expected)
