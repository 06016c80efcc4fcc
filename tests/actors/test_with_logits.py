import jax
import numpy as np
import pytest
from dm_env import specs

from acmelike import core
from acmelike.actors import LogitsActor
from acmelike.networks import PolicyNetwork


@pytest.mark.parametrize('epsilon', [0.0, 0.2, 1.0])
def test_it_records_the_mixture_that_it_draws_from_and_keeps_to_the_mask(epsilon):
  seen = {'state': specs.DiscreteArray(1), core.ACTION_MASK: specs.Array((3,), bool)}
  spec = core.EnvironmentSpec(seen, specs.DiscreteArray(3))
  actor = LogitsActor(PolicyNetwork(spec, tabular=True), epsilon)
  params = actor.policy.init(key := jax.random.key(0))
  table = jax.tree.map(lambda x: x + np.log([1, 9, 99]), params.weights)
  mask = np.array([True, True, False])
  first = core.restart({'state': np.int32(0), core.ACTION_MASK: mask})

  def act(noise):
    return actor.select_action(params._replace(weights=table), (), first, noise)[:2]

  actions, extras = jax.jit(jax.vmap(act))(actor.draw_noise(key, (4000,)))
  expected = (1 - epsilon) * np.array([0.1, 0.9, 0]) + epsilon * mask / 2
  assert np.bincount(actions, minlength=3) / 4000 == pytest.approx(expected, abs=0.03)
  assert jax.nn.softmax(extras['logits'][0]) == pytest.approx(expected, abs=1e-6)
  assert np.exp(extras['log_prob']) == pytest.approx(expected[actions], abs=1e-6)
  assert act(None)[0] == 1
