"""Callbacks: what they see, what they add, and how a run that they stop ends."""

import json
import pathlib

import gin
import jax
import numpy as np
import pytest

import acmelike
from acmelike.core.costs import Limits
from acmelike.errors import UsageError
from acmelike.experiment import Report, StopAfter, StopAtTarget, StopOnPlateau
from benchmarks.resume import outcome
from tests import commands

AT_96 = (
  'Experiment.callbacks = [@StopAtTarget()]',
  "StopAtTarget.metric = 'steps'",
  'StopAtTarget.target = %GOAL',
  'GOAL = 96',
)


def stop_at(steps):
  return lambda report: report.stop('enough') if report.row['steps'] >= steps else None


def first_stop(callback, rows, limits=None, is_last_phase=True):
  """The number of the row at which it stops a run with these."""
  rows = [x if isinstance(x, dict) else {'eval/return': x} for x in rows]
  rows = [{'updates': 1, **row} for row in rows]
  for n in range(len(rows)):
    report = Report(
      rows[: n + 1], (), pathlib.Path(), limits, True, is_last_phase, False, None
    )
    callback(report)
    if report.stopped:
      return n
  return None


def test_one_sees_rows_and_policies_and_adds_metrics(finished, tmp_path):
  policies, seen = [], []

  def watch(report):
    policies.append(report.policy)
    return {
      'rows': len(report.rows),
      'mine/half': np.array([0.5]),
      'unmeasured': np.nan,
    }

  def later(report):
    seen.append(report.row['callback/rows'])

  run = tmp_path / 'run'
  summary = acmelike.train(commands.TINY, run_dir=run, callbacks=[watch, later])
  rows = commands.rows(run)
  assert [row['callback/rows'] for row in rows] == seen == list(range(1, 22))
  assert rows[3]['mine/half'] == 0.5 and 'callback/unmeasured' not in rows[3]
  assert summary['callback/rows'] == 21 and 'stopped' not in summary
  assert outcome(run)[0] == outcome(finished)[0]
  first, last, loaded = (
    np.concatenate([np.ravel(w) for w in jax.tree.leaves(x.params)])
    for x in (policies[0], policies[-1], acmelike.load_policy(run))
  )
  assert (last == loaded).all() and (first != last).any()
  assert policies[0](np.zeros(2)) in (0, 1)


def test_a_stopped_run_ends_as_a_shorter_one_would(tmp_path):
  limit = 'Experiment.cost_limit = 100'
  stopped = acmelike.train(
    commands.TINY, limit, run_dir=tmp_path / 'stopped', callbacks=stop_at(96)
  )
  short = acmelike.train(commands.TINY, [limit, 'STEPS=96'], run_dir=tmp_path / 'short')
  assert (stopped['stopped'], stopped['steps']) == ('enough', 96)
  assert stopped['safe_policy'] == short['safe_policy'] is not None
  assert outcome(tmp_path / 'stopped') == outcome(tmp_path / 'short')


def test_it_stays_stopped_until_its_callbacks_or_steps_change(finished, tmp_path, cli):
  run = tmp_path / 'run'
  assert acmelike.train(commands.TINY, AT_96, run_dir=run)['steps'] == 96
  before = commands.contents(run)
  _, out, err = cli('train', f'--run_dir={run}')
  assert 'already finished' in err and 'steps reached 96' in out
  assert acmelike.train(commands.TINY, AT_96, run_dir=run)['steps'] == 96
  assert commands.contents(run) == before
  assert (
    acmelike.train(commands.TINY, [*AT_96, 'GOAL=200'], run_dir=run)['steps'] == 224
  )
  assert 'stopped' not in acmelike.train(commands.TINY, run_dir=run)
  assert outcome(run)[0] == outcome(finished)[0]

  run = tmp_path / 'other'
  acmelike.train(commands.TINY, run_dir=run, callbacks=stop_at(32))
  assert acmelike.train(run_dir=run, callbacks=stop_at(32))['steps'] == 32
  for target in (64, 96):
    stop = StopAtTarget(target, 'steps')
    assert acmelike.train(run_dir=run, callbacks=stop)['steps'] == target
  assert (
    acmelike.train(commands.TINY, 'STEPS=672', run_dir=run, callbacks=stop)['steps']
    == 128
  )


def test_a_deadline_does_not_wait_for_the_next_row(tmp_path):
  bindings = 'STEPS=1e15', 'Evaluator.every=None'
  summary = acmelike.train(
    commands.TINY, bindings, run_dir=tmp_path, callbacks=StopAfter(2)
  )
  assert 'seconds' in summary['stopped'] and 'eval/return' in summary


def test_a_callback_that_fails_loses_nothing(finished, tmp_path):
  def fail(report):
    return {'inverse': 1 / (report.row['steps'] - 160)}

  run = tmp_path / 'run'
  with pytest.raises(ZeroDivisionError):
    acmelike.train(commands.TINY, run_dir=run, callbacks=fail)
  assert json.loads((run / 'policies.json').read_text())['policy']['steps'] == 160
  firsts = []
  acmelike.train(run_dir=run, callbacks=lambda x: firsts.append(len(x.rows)))
  assert firsts[0] == 6 and outcome(run)[0] == outcome(finished)[0]


@pytest.mark.parametrize(
  ('callback', 'words'),
  [
    (StopAfter, r'Write StopAfter\(\)'),
    (3, 'must take a report'),
    (lambda _: True, 'report.stop'),
    (lambda _: {'eval/return': 1}, 'has already'),
    (lambda _: {'x': 'high'}, 'not a number'),
    (StopAtTarget(1, 'eval/retrun'), "does not measure.*'?eval/return"),
    (StopOnPlateau('train/retrun'), 'does not measure'),
  ],
)
def test_a_mistake_is_named(callback, words, tmp_path):
  with pytest.raises(UsageError, match=words):
    acmelike.train(commands.TINY, run_dir=tmp_path, callbacks=[callback])


@gin.configurable
def watch_nothing(report):
  return None


def test_a_function_that_gin_would_call_is_named(tmp_path):
  with pytest.raises(UsageError, match='Write @watch_nothing, without'):
    acmelike.train(commands.TINY, 'Experiment.callbacks=[@watch_nothing()]')


def test_a_target_is_reached_so_many_times_in_a_row():
  assert first_stop(StopAtTarget(5), [1, {}, 5]) == 2
  assert first_stop(StopAtTarget(5, times=2), [6, 1, 6, {}, 7]) == 4
  losses = [{'validation/loss': x} for x in (9, 6, 4)]
  assert first_stop(StopAtTarget(5, 'validation/loss'), losses) == 2
  assert first_stop(StopAtTarget(5, 'validation/loss', minimize=False), losses) == 0


def test_return_that_breaks_a_limit_stops_nothing():
  figures = (1, 0), (9, 8), (8, 6), (7, 5), (6, 4), (5, 3), (4, 1), (4, 2), (4, 2)
  rows = [{'eval/return': x, 'eval/cost': cost} for x, cost in figures]
  assert first_stop(StopAtTarget(3), rows) == 1
  assert first_stop(StopAtTarget(3), rows, Limits(2)) == 6
  assert first_stop(StopOnPlateau(patience=2), rows) == 3
  assert first_stop(StopOnPlateau(patience=2), rows, Limits(2)) == 8


def test_a_plateau_comes_after_a_gain_and_in_the_last_phase():
  assert first_stop(StopOnPlateau(), [0] * 10) is None
  assert first_stop(StopOnPlateau(), range(10)) is None
  assert first_stop(StopOnPlateau(), [0, 100, 100.2, 99, 100.4, 100.6, 100]) == 5
  assert first_stop(StopOnPlateau(), [0] + [1] * 9, is_last_phase=False) is None


@pytest.mark.parametrize('seed', range(5))
def test_a_plateau_has_no_unit(seed):
  rng = np.random.default_rng(seed)
  curve = 1 - np.exp(-np.arange(60) / 4) + rng.normal(0, 0.02, 60)
  found = {
    first_stop(StopOnPlateau(), scale * (curve + shift))
    for scale, shift in ((1, 0), (1e-4, 7), (1e4, -50))
  }
  assert len(found) == 1 and found.pop() > 8
