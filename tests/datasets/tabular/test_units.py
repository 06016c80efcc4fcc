"""Units that are logged side by side."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tests.datasets import logs
from tests.datasets.logs import read, refusal
from tests.datasets.tabular.plant_logs import (
  assert_reads_as,
  each_format,
  minutes,
  steps,
  summary,
  write,
)


def tanks(name='tank', labels='AB', count=6, **columns):
  return [
    steps(count, i, 10 + 60 * i, **columns, **({name: label} if name else {}))
    for i, label in enumerate(labels)
  ]


def in_turn(parts):
  return [row for rows in zip(*parts, strict=True) for row in rows]


@each_format
@pytest.mark.parametrize(
  'parts',
  [
    tanks(timestamp=minutes),
    tanks('Kessel', [7, 3, 12], timestamp=minutes),
    tanks('machine_id', [1, 2]),
    tanks('env', [0, 1], step=lambda i: i, episode=0),
    [steps(6, i, 60 * i, tank=i, time=lambda t, i=i: t + i / 2) for i in range(2)],
    [steps(6, i, tank=i, time=minutes) for i in range(2)],  # At the same level.
  ],
)
def test_units_are_told_apart(tmp_path, kind, parts):
  assert_reads_as(read(write(tmp_path, in_turn(parts), kind)), parts)
  blocks = [row for part in parts for row in part]
  assert_reads_as(read(write(tmp_path, blocks, kind)), parts)


def test_units_in_arrays_and_with_their_own_ends(tmp_path):
  parts = tanks('env_id', [0, 1], done=lambda i: i % 3 == 2)
  rows = in_turn(parts)
  arrays = {name: np.array([row[name] for row in rows]) for name in rows[0]}
  episodes = read(logs.write(tmp_path / 'log.npz', arrays))
  assert_reads_as(episodes, [part[i : i + 3] for part in parts for i in (0, 3)])


def test_units_with_gaps_and_a_total_at_each_time(tmp_path):
  parts = tanks(count=10, time=lambda i: minutes(i + 500 * (i >= 6)))
  rows = [
    row
    for pair in zip(*parts, strict=True)
    for row in (*pair, summary(pair, time=pair[0]['time'], tank='Total'))
  ]
  expected = [piece for part in parts for piece in (part[:6], part[6:])]
  assert_reads_as(read(write(tmp_path, rows)), expected)
  assert_reads_as(read(write(tmp_path, rows), unit='tank'), expected)


@each_format
def test_units_that_cannot_be_told_apart_are_refused(tmp_path, kind):
  path = write(tmp_path, in_turn(tanks(None, time=minutes)), kind)
  assert "column 'time': the time is repeated" in refusal(read, path)
  assert read(path, unit=[]).lengths == [12]
  parts = tanks('Kessel')
  path = write(tmp_path, in_turn(parts), kind)
  assert "Bind Layout.unit = 'Kessel'" in refusal(read, path)
  assert_reads_as(read(path, unit='Kessel'), parts)


@pytest.mark.parametrize('name', ['machine', 'Kessel', 'obs_machine'])
@pytest.mark.parametrize('note', [{}, {'note': 'Total'}])
@pytest.mark.parametrize('function', [np.sum, np.mean])
def test_each_unit_may_have_its_own_summary(tmp_path, name, note, function):
  parts = tanks(None, count=20, time=minutes)
  footer = [summary(part, function, time=minutes(19), **note) for part in parts]
  for label, part in enumerate(parts):
    for row in (*part, footer[label]):
      row[name] = label
  seen = ['obs_0', 'obs_1', *[name] * name.startswith('obs')]
  for rows in (in_turn(parts), parts[0] + parts[1]):
    path = write(tmp_path, rows + footer)
    assert_reads_as(read(path, observation=seen), parts)
    assert_reads_as(read(path, observation=seen, unit=name), parts)


@pytest.mark.parametrize('name', ['machine', 'obs_machine', 'obs_id'])
@pytest.mark.parametrize('apart', [0, 60])
def test_a_unit_whose_id_is_observed(tmp_path, name, apart):
  parts = [
    steps(30, i, apart * i, time=lambda t, i=i: t + i / 2, **{name: i}) for i in (0, 1)
  ]
  path = write(tmp_path, in_turn(parts))
  episodes = read(path, observation=[name, 'obs_0', 'obs_1'])
  assert_reads_as(episodes, parts)
  assert_array_equal(episodes.observations[:, 0], np.repeat([0, 1], 31))


def test_an_observed_id_without_a_name_is_refused(tmp_path):
  parts = tanks('obs_2', [0, 1], count=20)
  path = write(tmp_path, in_turn(parts))
  assert "Bind Layout.unit = 'obs_2'" in refusal(read, path)
  assert read(path, unit='obs_2').observations.shape == (42, 3)


@pytest.mark.parametrize('seed', range(5))
def test_observed_states_are_not_units(tmp_path, seed):
  rng = np.random.default_rng(seed)
  rows = steps(80, seed, time=minutes, pump=lambda i: i % 2, reactor=lambda i: i // 9)
  for row in rows:
    row |= {'tank': round(3 * row['obs_0']), 'site': rng.integers(3)}
  seen = ['obs_*', 'pump', 'reactor', 'tank', 'site']
  assert_reads_as(read(write(tmp_path, rows), observation=seen), [rows])


def test_units_whose_ids_look_like_measurements(tmp_path):
  parts = [steps(20, i, level=10 * i, tank=x) for i, x in enumerate([1.1, 1.2, 1.3])]
  assert_reads_as(read(write(tmp_path, in_turn(parts))), parts)
