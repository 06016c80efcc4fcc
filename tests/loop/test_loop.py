import logging
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import acmelike
from acmelike import core, testing
from acmelike.core import counters
from acmelike.errors import DivergenceError, UsageError
from acmelike.loop import Loop, accumulators
from acmelike.replay import Queue
from tests import commands, fakes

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
  assert len(re.findall(r'Finished XLA compilation of \S*run_fused', caplog.text)) == 1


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
  walk = walk_loop()
  runner = Loop(walk.source, Queue(max_size=12), walk.learner, updates_per_iteration=5)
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
    (lambda s, *_: (s, {}, s), r'of shape \(3,\), but they have shape \(\)'),
    (lambda s, *_: (s, {'loss': jnp.zeros(2)}, None), 'learner/loss must be a scalar'),
  ],
)
def test_a_learner_that_breaks_its_contract_is_told_how(step, message):
  learner = Averager()
  learner.step = step
  with pytest.raises(UsageError, match=message):
    Loop(None, FixedTable(), learner).init(KEY)


def test_a_negative_priority_and_a_missing_member_are_named():
  learner = Averager()
  learner.step = lambda state, sample, _: (state, {}, sample.data - 2)
  loop = Loop(None, FixedTable(), learner)
  with pytest.raises(DivergenceError, match='gave a negative priority'):
    loop.run(loop.init(KEY), 1)
  with pytest.raises(UsageError, match='It lacks params, step'):
    Loop(None, FixedTable(), FixedTable())


def test_counters_and_sums_outlast_32_bits():
  counter = jnp.array([2**32 - 1, 0], jnp.uint32)
  assert counters.read(counters.add(counter)) == 2**32
  sums = accumulators.MetricAccumulators.empty({'cost': core.Total(jnp.zeros(()))})
  sums = sums.add({'cost': core.Total(2.0**33)})
  sums = jax.lax.fori_loop(0, 1001, lambda _, s: s.add({'cost': core.Total(1.0)}), sums)
  assert sums.drain()[1] == {'cost': 2**33 + 1001}


def test_vmap_over_iterate_trains_three_seeds_as_their_own_runs_would():
  small = ['STEPS=2048', 'MLPTorso.hidden_sizes=(8,)']
  with acmelike.open_loop('gin/ppo.gin', small) as loop:
    keys = jax.random.split(KEY, 3)
    together, iterate = jax.vmap(loop.init)(keys), jax.jit(jax.vmap(loop.iterate))
    first = loop.params(together).weights
    for _ in range(4):
      together = iterate(together)
    apart = [loop.params(loop.run(loop.init(key), 4)).weights for key in keys]
    trained = loop.params(together).weights
  apart = jax.tree.map(lambda *x: np.stack(x), *apart)
  jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-5), trained, apart)
  for before, after in zip(*map(jax.tree.leaves, (first, trained)), strict=True):
    assert np.abs(after - before).max() > 1e-4 < np.abs(after[0] - after[1]).max()


@pytest.mark.parametrize(
  ('recipe', 'binding', 'words'),
  [
    ('gin/iql_finetune.gin', 'STEPS=1e4', 'one phase'),
    (commands.TINY, 'CPOLearner.headroom=0.1', 'has no effect'),
    (commands.TINY, "ENV='gymnasium:CartPole-v1'", 'not pure'),
  ],
)
def test_what_cannot_be_iterated_is_refused(recipe, binding, words):
  with (
    pytest.raises(UsageError, match=words),
    acmelike.open_loop(recipe, binding) as loop,
  ):
    loop.iterate(None)
