import jax
import numpy as np

from acmelike.learners.offline.fitted_q import Backup, FittedQLearner
from acmelike.loop import Loop
from acmelike.replay import DatasetTable


def test_each_member_fits_its_own_policy_with_its_own_weights_within_the_bounds():
  # One state. Action -1 pays 1 and goes on. Action 1 ends, and pays 0 or 1.
  items = Backup(
    state=np.zeros((3, 1)),
    action=np.array([[-1], [1], [1]]),
    signals=np.array([[1, 1], [0, 0], [1, 1]]),
    discount=np.array([0.5, 0, 0]),
    next_state=np.zeros((3, 1)),
    next_actions=np.tile([[-1], [1]], (3, 1, 1)),
    weights=np.array([[1, 1, 1], [1, 1, 0], [1, 1, 2]]),
  )
  items = jax.tree.map(np.float32, items)
  learner = FittedQLearner(
    example=jax.tree.map(lambda x: x[0], items),
    policies=[0, 1, 1],
    bounds=np.array([[0, 0], [9, 1.7]]),
    width=16,
    num_updates=300,
  )
  loop = Loop(None, DatasetTable(items, batch_size=64), learner)
  params = loop.params(loop.run(loop.init(jax.random.key(0)), 300))
  values = jax.jit(learner.values)(params, items.state[:2], items.action[:2])
  np.testing.assert_allclose(
    values[..., 0], [[2, 0.5], [1.25, 0.5], [1.5, 1]], atol=0.05
  )
  np.testing.assert_allclose(values[:, 0, 1], [1.7, 1.25, 1.5], atol=0.05)
