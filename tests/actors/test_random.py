import jax
import numpy as np
import pytest
from dm_env import specs

from acmelike import core
from acmelike.actors import RandomActor
from acmelike.errors import UsageError


def draw(action_spec, observation=()):
  actor = RandomActor(core.EnvironmentSpec((), action_spec))

  def act(noise):
    return actor.select_action((), (), core.restart(observation), noise)[0]

  many = jax.jit(lambda key: jax.vmap(act)(actor.draw_noise(key, (3000,))))
  return np.asarray(many(jax.random.key(0)))


def test_real_actions_fill_their_bounds_evenly():
  actions = draw(specs.BoundedArray((2,), np.float32, [-1, 10], [3, 12]))
  quartiles = np.quantile(actions, [0, 0.25, 0.5, 1], axis=0).T
  np.testing.assert_allclose(quartiles, [[-1, 0, 1, 3], [10, 10.5, 11, 12]], atol=0.12)


@pytest.mark.parametrize(
  ('mask', 'first', 'second'),
  [(None, [-1, 0, 1], [5, 6]), ([1, 0, 1, 0, 0], [-1, 1], [5, 6])],
)
def test_choices_are_uniform_over_those_allowed(mask, first, second):
  observation = {core.ACTION_MASK: np.array(mask, bool)} if mask else ()
  actions = draw(specs.BoundedArray((2,), np.int32, [-1, 5], [1, 6]), observation)
  assert actions.dtype == np.int32
  for column, allowed in zip(actions.T, (first, second), strict=True):
    values, counts = np.unique(column, return_counts=True)
    assert values.tolist() == allowed
    np.testing.assert_allclose(counts / len(column), 1 / len(allowed), atol=0.04)


def test_unbounded_actions_are_refused():
  with pytest.raises(UsageError, match='finite bounds'):
    draw(specs.BoundedArray((1,), np.float32, 0, np.inf))
