"""What networks see of boards, frames, categories and narrow columns."""

import jax
import numpy as np
import pytest
from dm_env.specs import Array, BoundedArray, DiscreteArray

from acmelike import core
from acmelike.errors import UsageError
from acmelike.networks import PolicyNetwork
from acmelike.networks.observations import to_features


@pytest.mark.parametrize(
  ('low', 'high'), [(0, 1), (0, 5), (100, 101), (1, 200), ([0, 7], [255, 8])]
)
def test_a_board_is_scaled_by_its_bounds(low, high):
  spec = BoundedArray((3, 3, 2), np.uint8, low, high)
  ends = np.stack([np.full(spec.shape, x, np.uint8) for x in (low, high)])
  ((darkest, brightest),) = to_features(spec, ends).images
  assert (darkest == 0).all()
  assert (brightest > 127).all()


@pytest.mark.parametrize(
  ('shape', 'height_axis'),
  [
    ((4, 9, 12, 3), 1),
    ((4, 3, 9, 12), 2),
    ((4, 9, 12, 1), 1),
    ((1, 9, 12, 3), 1),
    ((9, 12, 3, 4), 0),
    ((16, 9, 12, 3), 1),
    ((8, 5, 5, 16), 1),
    ((2, 4, 9, 12, 3), 2),
  ],
)
def test_stacked_frames_are_one_image_with_each_pixel_in_its_place(shape, height_axis):
  frames = np.random.default_rng(0).integers(0, 256, (2, *shape), np.uint8)
  features = to_features(Array(shape, np.uint8), frames)
  assert features.continuous.size == features.categories.size == 0
  (image,) = features.images
  assert image.shape[1:3] == shape[height_axis : height_axis + 2]
  pixel = frames[1].take(2, height_axis).take(3, height_axis)
  np.testing.assert_array_equal(image[1, 2, 3], pixel.ravel())


def test_integer_actions_without_real_bounds_are_refused():
  actions = BoundedArray((), np.int32, -(2**31), 2**31 - 1)
  with pytest.raises(UsageError, match='4,294,967,296 are too many'):
    PolicyNetwork(core.EnvironmentSpec(DiscreteArray(2), actions)).to_action(0)


def scores(seen, later):
  """Of a column, after a learner has taken it in batch by batch."""
  spec = core.EnvironmentSpec(Array((), np.float32), DiscreteArray(2))
  policy = PolicyNetwork(spec, normalize_observations=True)
  params = jax.eval_shape(policy.init, jax.random.key(0))
  params = params._replace(statistics=policy.initial_statistics())
  for batch in np.float32(seen).reshape(4, -1):
    params = policy.update_statistics(params, batch)
  return policy.features(params, np.float32(later)).continuous[:, 0]


@pytest.mark.parametrize('level', [0, 21.3, -0.7, 101_325.3])
def test_a_column_that_never_moved_is_zero_whatever_it_reads(level):
  later = level + np.array([0, 1e-3, -0.1, 50])
  np.testing.assert_array_equal(scores(np.full(400, level), later), 0)


@pytest.mark.parametrize(('level', 'noise'), [(21, 1e-4), (21, 0.01), (0, 1e-3)])
def test_a_noisy_constant_never_scores_more_than_its_noise_did(level, noise):
  seen = level + noise * np.random.default_rng(0).normal(size=400)
  *later, highest = np.abs(scores(seen, [level - 1, level + 0.1, seen.max()]))
  assert max(later) <= max(highest, -scores(seen, [seen.min()])[0]) < 5


@pytest.mark.parametrize(('level', 'unit'), [(0, 1e-6), (5e-9, 1e-9), (101_325, 10)])
def test_a_signal_keeps_its_size_in_any_unit(level, unit):
  signal = np.random.default_rng(0).normal(size=400)
  seen = level + unit * signal
  np.testing.assert_allclose(scores(seen, seen), signal, atol=0.2)


def test_an_ordinary_column_is_followed_beyond_what_was_seen():
  np.testing.assert_allclose(scores([1, 3] * 200, [7, -2]), [5, -4], rtol=1e-5)
