"""Time limits, action repeat and cost functions."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from acmelike.core import find
from acmelike.core.abilities import Renderable
from acmelike.environments import ActionRepeat, Pendulum, TimeLimit, make_environment
from acmelike.environments.wrappers import WithCost
from acmelike.errors import UsageError
from tests.environments.fakes import Counter
from tests.environments.rollouts import KEY, roll_out


@pytest.mark.parametrize(
  ('end', 'length', 'discount'), [(2, 2, 0), (3, 3, 0), (4, 3, 1)]
)
def test_time_limit_truncates_but_keeps_terminations(end, length, discount):
  timesteps = roll_out(TimeLimit(Counter(end), 3), 0)
  assert (len(timesteps), timesteps[-1].discount) == (length, discount)


@pytest.mark.parametrize(
  ('inner', 'discount'), [(Counter(end=5), 0), (TimeLimit(Counter(), 5), 1)]
)
def test_action_repeat_sums_up_to_the_end(inner, discount):
  timesteps = roll_out(ActionRepeat(inner, 3), 1)
  assert [(t.reward, t.cost, t.observation[0], t.discount) for t in timesteps] == [
    (2 + 3 + 4, 10 + 20 + 30, 3, 1),
    (5 + 6, 40 + 50, 5, discount),
  ]


def test_one_repeat_changes_nothing():
  np.testing.assert_equal(
    roll_out(ActionRepeat(Counter(3), 1), 1), roll_out(Counter(3), 1)
  )


def test_each_repeat_has_its_own_key():
  class Noisy(Counter):
    def step(self, state, action, key):
      return jnp.roll(state, 1).at[0].set(jax.random.uniform(key)), self.reset(key)[1]

  draws, _ = ActionRepeat(Noisy(), 3).step(jnp.zeros(3), 0, KEY)
  assert len({0, *draws.tolist()}) == 4


def test_cost_function_sees_each_simulator_step():
  def cost_fn(observation, action, next_observation, info):
    assert info == {}
    return 100 * observation[0] + 10 * action + next_observation[0]

  timesteps = roll_out(
    make_environment(Counter(4), cost_fn=cost_fn, action_repeat=2), 1
  )
  assert [t.cost for t in timesteps] == [11 + 112, 213 + 314]


@pytest.mark.parametrize(
  'wrap',
  [
    lambda inner: TimeLimit(inner, 5),
    lambda inner: ActionRepeat(inner, 2),
    lambda inner: WithCost(inner, lambda *_: 0),
  ],
)
def test_wrappers_draw_only_if_the_inner_environment_does(wrap):
  assert find(Renderable, wrap(wrap(Counter()))) is None
  environment = wrap(wrap(Pendulum()))
  wrapped, bare = jax.device_get([environment.reset(KEY)[0], Pendulum().reset(KEY)[0]])
  np.testing.assert_array_equal(environment.render(wrapped), Pendulum().render(bare))


def test_a_wrapper_refuses_a_class():
  with pytest.raises(UsageError, match=r'write @Pendulum\(\)'):
    TimeLimit(Pendulum, 5)
