import logging
import pathlib
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from acmelike import core, loop, testing
from acmelike.core import counters
from acmelike.errors import DivergenceError, UsageError
from acmelike.loop import Loop, tallies
from acmelike.replay import Queue
from tests import fakes

KEY = jax.random.key(0)


def walk_loop(environment=None, **options):
  environment = environment or testing.LineWalk()
  return fakes.make_loop(
    environment, testing.Drift(fakes.make_policy(environment), **options)
  )


class FixedTable:
  """Always has its one batch ready, and keeps the priorities that it is given."""

  def init(self, item_spec):
    return jnp.zeros(3)

  def insert(self, state, items):
    raise AssertionError('There is no source.')

  def can_sample(self, state):
    return True

  def sample(self, state, key):
    return state, fakes.as_sample(jnp.array([1.0, 2.0, 6.0]))

  def update_priorities(self, state, keys, priorities):
    return state.at[keys].set(priorities)


class Averager:
  def init(self, key):
    return 0.0

  def params(self, state):
    return state

  def step(self, state, sample, key):
    errors = sample.data - state
    return state + errors.mean() / 2, {'error': errors.mean()}, jnp.abs(errors)


def test_chunks_change_nothing_and_the_loop_compiles_once(caplog):
  runner = walk_loop()
  with caplog.at_level(logging.WARNING), jax.log_compiles():
    state = runner.init(KEY)
    runner.lower(state).compile()
    for iterations in (1, 4, 0, 2):
      state = runner.run(state, iterations)
    fakes.assert_identical(state, runner.run(runner.init(KEY), 7))
    runner.run(runner.report(state)[0], 3)
  assert len(re.findall(r'Finished XLA compilation of \S*_run_fused', caplog.text)) == 1


def test_the_state_is_donated_and_reports_cover_what_came_since_the_last():
  runner = walk_loop()
  first = runner.init(KEY)
  state, metrics = runner.report(runner.run(first, 3))
  assert first.table.items.reward.is_deleted()
  assert runner.counts(state) == (3, 3 * 4 * 16, 3)
  assert 3 <= metrics['train/length'] <= 6
  assert metrics['learner/push'] == pytest.approx(0.005, rel=0.3)
  totals = {name: metrics[name] for name in ('train/episodes', 'train/total_cost')}
  assert runner.report(state)[1] == totals


def test_the_learner_waits_until_the_table_has_a_batch():
  parts = walk_loop()
  runner = Loop(
    parts.source, Queue(max_size=12), parts.learner, updates_per_iteration=5
  )
  assert (
    runner.counts(runner.run(runner.init(KEY), 7)).updates
    == runner.most_updates(7)
    == 2
  )


def test_a_loop_without_a_source_learns_from_its_table_and_sets_priorities():
  runner = Loop(None, FixedTable(), Averager(), updates_per_iteration=2)
  state, metrics = runner.report(runner.run(runner.init(KEY), 2))
  assert runner.counts(state) == (2, 0, 4)
  assert runner.params(state) == 3 * 15 / 16
  assert metrics['learner/error'] == 3 * (1 + 1 / 2 + 1 / 4 + 1 / 8) / 4
  np.testing.assert_allclose(state.table, np.abs(np.array([1, 2, 6]) - 3 * 7 / 8))


def test_divergence_names_its_iteration_and_its_place():
  runner = walk_loop(nan_after=4)
  with pytest.raises(DivergenceError, match=r'iteration 5 \(step 320') as error:
    runner.run(runner.init(KEY), 100)
  assert 'the learner: policy/weights' in str(error.value)
  assert 'the table' not in str(error.value)
  runner = walk_loop(testing.LineWalk(nan_at=2))
  with pytest.raises(DivergenceError, match='the table: items/reward'):
    runner.run(runner.init(KEY), 100)


@pytest.mark.parametrize(
  ('step', 'message'),
  [
    (lambda s, *_: (s + jnp.zeros(2), {}, None), r'from float32\[\] to float32\[2\]'),
    (lambda s, *_: (s, {}), 'must return three things'),
    (lambda s, *_: (s, {'loss': jnp.zeros(2)}, None), 'learner/loss must be a scalar'),
  ],
)
def test_a_learner_that_breaks_its_contract_is_told_how(step, message):
  learner = Averager()
  learner.step = step
  with pytest.raises(UsageError, match=message):
    Loop(None, FixedTable(), learner).init(KEY)


def test_counters_and_sums_outlast_32_bits():
  counter = jnp.array([2**32 - 1, 0], jnp.uint32)
  assert counters.read(counters.add(counter)) == 2**32
  sums = tallies.Tallies.empty({'cost': core.Total(jnp.zeros(()))})
  sums = sums.add({'cost': core.Total(2.0**33)})
  sums = jax.lax.fori_loop(0, 1001, lambda _, s: s.add({'cost': core.Total(1.0)}), sums)
  assert sums.drain()[1] == {'cost': 2**33 + 1001}


def test_the_loop_names_no_algorithm():
  for path in pathlib.Path(loop.__file__).parent.glob('*.py'):
    assert not re.search(r'\b(cpo|ppo|trpo|lagrang)', path.read_text(), re.IGNORECASE)
