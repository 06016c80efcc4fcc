import jax
import jax.numpy as jnp
import numpy as np
import pytest
from dm_env import specs

from acmelike import core, testing
from acmelike.actors import RandomActor
from acmelike.errors import UsageError
from acmelike.sources import record_episodes


class ShortOrLong:
  """By a coin, terminates after 2 steps or is truncated after 150."""

  def observation_spec(self):
    return {'t': specs.Array((), np.float32), 'end': specs.Array((), np.float32)}

  def action_spec(self):
    return specs.BoundedArray((), np.float32, 1, 2)

  def cost_spec(self):
    return specs.Array((), np.float32)

  def reset(self, key):
    state = {'t': jnp.float32(0), 'end': 2 + 148 * jnp.round(jax.random.uniform(key))}
    return state, core.restart(state)

  def step(self, state, action, key):
    t, end = state['t'] + 1, state['end']
    state = {'t': t, 'end': end}
    return state, core.transition(
      action, state, cost=t, terminated=(t == end) & (end == 2), truncated=t == end
    )


def record(environment, seed=0, **options):
  actor = RandomActor(core.make_environment_spec(environment))
  return record_episodes(environment, actor, (), jax.random.key(seed), **options)


@pytest.mark.parametrize('amount', [{'steps': 20_001}, {'episodes': 200}])
def test_episodes_are_whole_aligned_and_not_chosen_by_length(amount):
  progress = []
  data = record(ShortOrLong(), **amount, on_progress=progress.append)
  counts = {'steps': len(data.rewards), 'episodes': len(data.lengths)}
  assert [counts[name] for name in amount] == list(amount.values()) == progress[-1:]
  assert progress == sorted(progress)
  t = np.concatenate([np.arange(n + 1) for n in data.lengths])
  np.testing.assert_array_equal(data.observations['t'], t)
  np.testing.assert_array_equal(data.costs, t[t > 0])
  np.testing.assert_array_equal(data.actions, data.rewards[:, None])
  ends = data.observations['end'][t == 0]
  np.testing.assert_array_equal(data.observations['end'], ends.repeat(data.lengths + 1))
  whole = slice(-1 if 'steps' in amount else None)
  np.testing.assert_array_equal(data.lengths[whole], ends[whole])
  np.testing.assert_array_equal(data.terminated, (ends == 2) & (data.lengths == 2))
  assert 0.4 < np.mean(ends == 2) < 0.6


def test_an_endless_episode_is_recorded_in_pieces():
  with pytest.warns(UserWarning, match='outlast 130 steps'):
    data = record(testing.Treadmill(), episodes=2, max_episode_steps=130)
  assert data.lengths.tolist() == [130, 130]
  assert not data.terminated.any()


@pytest.mark.parametrize(
  ('amount', 'message'),
  [
    ({}, 'either'),
    ({'steps': 1, 'episodes': 1}, 'either'),
    ({'steps': 0}, 'at least 1'),
    ({'steps': 1e15}, 'does not fit in memory'),
  ],
)
def test_bad_amounts(amount, message):
  with pytest.raises(UsageError, match=message):
    record(testing.Treadmill(), **amount)
