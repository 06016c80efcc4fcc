import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from acmelike import maths
from acmelike.errors import UsageError
from acmelike.maths.minibatches import minibatch_indices


@pytest.mark.parametrize('seed', range(3))
def test_moments_do_not_depend_on_how_the_data_is_cut(seed):
  rng = np.random.default_rng(seed)
  data = rng.normal([100, -3], [1, 20], size=(200, 2)).astype(np.float32)
  moments = maths.Moments.empty((2,))
  for batch in np.split(data, np.sort(rng.choice(np.arange(1, 200), 4, replace=False))):
    moments = moments.update(batch)
  np.testing.assert_allclose(
    [moments.mean, moments.std], [data.mean(0), data.std(0)], rtol=1e-4
  )


def test_each_epoch_uses_every_index_once_and_distant_ones_meet_at_random():
  rows = np.array(minibatch_indices(jax.random.key(0), 24, 4, 2000, 'Owner'))
  assert rows.shape == (2000, 4, 6)
  assert (np.sort(rows.reshape(2000, 24)) == np.arange(24)).all()
  minibatch_of = np.argsort(rows.reshape(2000, 24)) // 6
  assert np.mean(minibatch_of[:, 1] == minibatch_of[:, 17]) == pytest.approx(
    0.25, abs=0.04
  )
  assert np.mean(minibatch_of[:, 1] == 0) == pytest.approx(0.25, abs=0.04)


def test_minibatches_that_do_not_divide_name_the_nearest_that_do():
  with pytest.raises(UsageError, match=r'Owner.num_minibatches = 7 .* does is 8'):
    minibatch_indices(jax.random.key(0), 512, 7, 1, 'Owner')


@pytest.mark.parametrize(
  ('schedule', 'factors'),
  [
    (maths.no_decay, [1, 1, 1, 1]),
    (maths.linear_decay, [1, 0.75, 0, 0]),
    (maths.cosine_decay, [1, 0.853553, 0, 0]),
  ],
)
def test_schedules(schedule, factors):
  assert [float(schedule(p)) for p in (0, 0.25, 1, 1.5)] == pytest.approx(
    factors, abs=1e-6
  )


@pytest.mark.parametrize('flatten', [False, True])
def test_the_optimizer_clips_globally_then_follows_the_schedule(flatten):
  optimizer = maths.Optimizer(0.1, optax.sgd, maths.linear_decay, 1.0, flatten)
  weights, gradient = [jnp.zeros(1), jnp.ones(1)], [jnp.array([3.0]), jnp.array([4.0])]
  after, _ = optimizer.step(weights, optimizer.init(weights), gradient, progress=0.5)
  np.testing.assert_allclose(after, [[-0.03], [0.96]], rtol=1e-6)
