"""From episodes to a table's items."""

import dataclasses

import jax
import numpy as np
import pytest
from dm_env import specs

from acmelike import core
from acmelike.adders import NStepAdder, SequenceAdder
from acmelike.datasets import Dataset, Episodes, items, spaces
from acmelike.errors import UsageError


def make_episodes(count=40, seed=0, **changes):
  """An observation is (episode, time). They end in every way that a file can."""
  rng = np.random.default_rng(seed)
  lengths = rng.integers(1, 30, count)
  observations = [(e, t) for e, n in enumerate(lengths) for t in range(n + 1)]
  episodes = Episodes(
    observations=np.array(observations, np.float32),
    actions=rng.uniform(-1, 1, (lengths.sum(), 2)).astype(np.float32),
    rewards=rng.normal(1, 3, lengths.sum()),
    costs=rng.random(lengths.sum()),
    lengths=lengths,
    terminated=rng.random(count) < 0.5,
    has_final_observation=rng.random(count) < 0.5,
    action_columns=('valve', 'pump'),
    locate=lambda step: f'log.csv, row {step + 2}',
  )
  return dataclasses.replace(episodes, **changes)


def with_returns(*returns):
  count = len(returns)
  return make_episodes(
    count,
    lengths=np.ones(count, int),
    rewards=np.array(returns, float),
    terminated=np.ones(count, bool),
  )


@pytest.fixture
def small_chunks(monkeypatch):
  monkeypatch.setattr(items, '_MOST_CHUNK_STEPS', 17)


@pytest.mark.parametrize('n', [1, 3])
def test_transitions_stay_in_their_episode_and_only_terminations_stop(small_chunks, n):
  episodes, chosen, expected = make_episodes(), np.arange(1, 40, 2), []
  for e in chosen:
    stops, length = episodes.terminated[e], episodes.lengths[e]
    length -= not (stops or episodes.has_final_observation[e])
    for t in range(length):
      end, first = min(t + n, length), episodes.starts[e] + t
      reward = episodes.rewards[first : first + end - t] @ 0.5 ** np.arange(end - t)
      discount = 0 if stops and end == length else 0.5 ** (end - t)
      expected.append([e, t, *episodes.actions[first], reward, discount, e, end])
  made = items.Adding(episodes, chosen, episodes.terminated, NStepAdder(n, 0.5))
  made = made.on_device()
  got = np.column_stack([*made[:3], made.discount, made.next_observation])
  np.testing.assert_allclose(got, expected, atol=1e-5)


def test_sequences_carry_true_totals_across_chunks(small_chunks):
  episodes = make_episodes(has_final_observation=np.ones(40, bool))
  made = items.Adding(episodes, np.arange(40), episodes.terminated, SequenceAdder(1))
  made = jax.device_get(made.on_device())
  np.testing.assert_allclose(
    made.episode.reward[made.last], episodes.returns, atol=1e-4
  )
  np.testing.assert_array_equal(made.episode.length[made.last], episodes.lengths)
  assert made.episode.cost[made.last].sum() == pytest.approx(episodes.costs.sum())


def test_the_split_is_by_episode_and_by_seed():
  episodes = make_episodes(terminated=np.ones(40, bool))
  first, again, other = (
    Dataset(validation_share=0.25).prepare(episodes, seed) for seed in (0, 0, 1)
  )
  assert sorted([*first.training, *first.validation]) == list(range(40))
  assert len(first.validation) == 10
  assert list(first.validation) == list(again.validation) != list(other.validation)


@pytest.mark.parametrize(
  ('settings', 'kept'),
  [
    ({'top_share': 0.2}, [1, 3]),
    ({'min_return': 2}, [1, 3, 4]),
    ({}, [0, 1, 2, 3, 4]),
  ],
)
def test_filters_keep_whole_episodes_and_ties(settings, kept):
  prepared = Dataset(**settings).prepare(with_returns(1, 9, -5, 9, 2), seed=0)
  assert list(prepared.training) == kept


@pytest.mark.parametrize(
  ('rewards', 'scale', 'shift'),
  [
    ('raw', 1, 0),
    ('minus_one', 1, -1),
    ('return_range', 1000 / 6, 0),
    ('unit_rms', 0.2, 0),
  ],
)
def test_rewards_are_treated_after_filtering_and_the_log_says_how(
  rewards, scale, shift
):
  prepared = Dataset(reward_treatment=rewards, min_return=0).prepare(
    with_returns(1, -99, 7), 0
  )
  assert (prepared.reward_scale, prepared.reward_shift) == pytest.approx((scale, shift))
  assert any(repr(rewards) in note for note in prepared.notes)


def test_the_return_range_is_that_of_whole_training_episodes():
  episodes = make_episodes()
  prepared = Dataset(reward_treatment='return_range', validation_share=0.5).prepare(
    episodes, 0
  )
  returns = [part.sum() for part in np.split(episodes.rewards, episodes.starts[1:])]
  assert prepared.reward_scale * np.ptp(np.take(returns, prepared.training)) == (
    pytest.approx(1000)
  )


def test_terminations_can_be_ignored():
  assert (
    not Dataset(ignore_terminations=True).prepare(make_episodes(), 0).terminated.any()
  )


@pytest.mark.parametrize(
  ('settings', 'message'),
  [
    ({'reward_treatment': 'return_range'}, 'are all 3'),
    ({'min_return': 4}, 'best return is 3'),
    ({'min_return': 1, 'top_share': 0.5}, 'not both'),
    ({'top_share': 10}, 'from 0 to 1'),
    ({'validation_share': 0.9}, 'leaves none'),
    ({'action_bounds': [1]}, 'lowest, highest'),
  ],
)
def test_preparations_that_cannot_work_are_refused(settings, message):
  with pytest.raises(UsageError, match=message):
    Dataset(**settings).prepare(with_returns(3, 3), seed=0)


def spec(observation=(2,), action=(2,), dtype=np.float32):
  return core.EnvironmentSpec(
    specs.Array(observation, np.float32), specs.BoundedArray(action, dtype, -1, 1)
  )


@pytest.mark.parametrize(
  ('wanted', 'message'),
  [
    (spec(observation=(3,)), r'has shape \(2,\), but in ENV it has shape \(3,\)'),
    (spec(action=(1,)), r'an action \(valve, pump\) has shape \(2,\)'),
    (spec(dtype=np.int32), 'row 2: valve is .*, but ENV takes whole numbers'),
    (spec(), 'log.csv, row 9: pump is 1.5, but ENV takes -1 to 1. 1 of'),
  ],
)
def test_a_misfit_is_shown_with_its_place(wanted, message):
  episodes = make_episodes()
  episodes.actions[7, 1] = 1.5
  with pytest.raises(UsageError, match=message):
    spaces.fit(episodes, wanted, 'ENV', clip=False)


def test_clipping_is_counted_and_leaves_the_original():
  episodes = make_episodes()
  episodes.actions[7] = -3, 1.5
  fitted, clipped = spaces.fit(episodes, spec(), 'ENV', clip=True)
  assert (clipped, list(fitted.actions[7]), episodes.actions[7, 0]) == (1, [-1, 1], -3)


def test_bounds_come_from_gin_then_the_file_then_the_data():
  plain = make_episodes()
  stated = dataclasses.replace(plain, action_bounds=(np.full(2, -2), np.full(2, 2)))
  for episodes, given, high, source in (
    (stated, (-3, [3, 4]), [3, 4], 'Dataset.action_bounds'),
    (stated, None, [2, 2], 'the file'),
    (plain, None, plain.actions.max(axis=0), 'the range of the data'),
  ):
    found, words = spaces.infer_spec(episodes, given)
    np.testing.assert_array_equal(found.actions.maximum, high)
    assert source in words
  with pytest.raises(UsageError, match='the lowest and then the highest'):
    spaces.infer_spec(plain, (1, -1))
