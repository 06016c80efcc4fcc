"""The mistakes that `check_shapes` explains."""

import dm_env
import jax.numpy as jnp
import numpy as np
import pytest
from dm_env import specs

from acmelike.core import restart, transition
from acmelike.environments import make_environment
from acmelike.environments.checks import check_shapes
from acmelike.errors import UsageError
from tests.environments.fakes import Counter

SEEN = np.zeros(1, np.float32)


@pytest.mark.parametrize(
  ('method', 'body', 'message'),
  [
    ('cost_spec', None, 'it lacks cost_spec'),
    (
      'cost_spec',
      lambda: specs.Array((2,), np.float32),
      'scalar spec, a dictionary of them or None',
    ),
    ('action_spec', lambda: specs.Array((2,), np.float32), 'one dm_env BoundedArray'),
    ('observation_spec', lambda: (1,), 'must return dm_env specs'),
    ('reset', lambda key: restart(SEEN), r'reset must return \(state, TimeStep\)'),
    ('reset', lambda key: (restart(SEEN), key), r'returns \(TimeStep, array\)'),
    ('reset', lambda key: (0, dm_env.restart(SEEN)), r'\(int, dm_env.TimeStep\)'),
    ('reset', lambda key: (0.0, restart(jnp.zeros(2))), r'32\[2\], not float32\[1\]'),
    ('reset', lambda key: (0.0, restart({'x': SEEN})), "observation {'x'"),
    ('step', lambda s, a, k: (a, transition(0, SEEN)), r'state int32\[\], not float32'),
    ('step', lambda s, a, k: (s, transition(0, a[None])), r'observation int32\[1\]'),
    ('step', lambda s, a, k: (s, transition(SEEN, SEEN)), r'reward float32\[1\]'),
    ('step', lambda s, a, k: (s, transition(0, SEEN, cost=SEEN)), 'cost .* a scalar'),
    ('step', lambda s, a, k: ((s, s), transition(0, SEEN)), 'state .* as reset does'),
    ('step', lambda s, a, k: (s, transition(1 if a else 0, SEEN)), 'jnp.where'),
  ],
)
def test_mistakes_are_named(method, body, message):
  environment = Counter()
  setattr(environment, method, body)
  with pytest.raises(UsageError, match=message) as error:
    check_shapes(environment)
  assert str(error.value).startswith('Counter')
  assert len(str(error.value).splitlines()) <= 2
  with pytest.raises(UsageError, match=message):
    make_environment(environment)


def test_nested_observations_are_compared_leaf_by_leaf():
  class Nested(Counter):
    def observation_spec(self):
      return {'x': specs.Array((1,), np.float64), 'n': (specs.DiscreteArray(3),)}

    def reset(self, key):
      return key, restart({'x': SEEN, 'n': (jnp.int32(0),)})

    def step(self, state, action, key):
      return key, transition(0, {'x': SEEN, 'n': (action * self.end,)})

  check_shapes(Nested(end=1))
  with pytest.raises(UsageError, match=r"observation\['n'\]\[0\] float32"):
    check_shapes(Nested(end=1.0))
