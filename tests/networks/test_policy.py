"""The policy network and the actor, on the spaces that people have."""

import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from dm_env.specs import Array, BoundedArray, DiscreteArray

from acmelike import core, maths
from acmelike.actors import FeedForwardActor
from acmelike.environments import PointCircle
from acmelike.errors import UsageError
from acmelike.networks import PolicyNetwork
from acmelike.networks.torsos import orthogonal
from acmelike.runs import spec_files
from tests import fakes

KEY, COST, INF = jax.random.key(0), Array((), np.float32), np.inf
VECTOR = Array((3,), np.float32)
SPECS = {
  name: core.EnvironmentSpec(observations, actions, COST)
  for name, (observations, actions) in {
    'box': (VECTOR, BoundedArray((2,), np.float32, [0.1, -50], [0.3, 10])),
    'scalar_float64': (Array((), np.float64), BoundedArray((), np.float64, -1, 1)),
    'unbounded': (
      VECTOR,
      BoundedArray(
        (2, 2), np.float32, [[-INF, 5], [-INF, -3e38]], [[INF, INF], [-7, 3e38]]
      ),
    ),
    'discrete': (DiscreteArray(5), BoundedArray((), np.int32, -1, 1)),
    'bytes': (VECTOR, BoundedArray((), np.uint8, 0, 255)),
    'masked': (
      {'observation': VECTOR, 'action_mask': Array((5,), bool)},
      BoundedArray((2,), np.int32, [0, 10], [2, 11]),
    ),
    'nested_with_image': (
      {'camera': Array((8, 8, 3), np.uint8), 'rest': (VECTOR, DiscreteArray(4))},
      DiscreteArray(3),
    ),
    'large_channels_first_image': (Array((2, 40, 40), np.uint8), DiscreteArray(3)),
  }.items()
}


def act(spec, observation=None, count=300):
  policy = PolicyNetwork(spec, normalize_observations=True)
  actor = FeedForwardActor(policy)
  timestep = core.restart(observation or core.zeros_like_spec(spec.observations))

  @jax.jit
  def run():
    params = policy.init(KEY)

    def select(noise):
      return actor.select_action(params, actor.initial_memory(), timestep, noise)[:2]

    return jax.vmap(select)(actor.draw_noise(KEY, (count,))), select(None)[0]

  (actions, extras), mode = jax.device_get(run())
  return actions, extras, mode


@pytest.mark.parametrize('name', SPECS)
def test_actions_are_valid_and_varied(name):
  spec = SPECS[name].actions
  actions, extras, mode = act(SPECS[name])
  for action in (*actions, mode):
    spec.validate(action.astype(spec.dtype))
  assert (actions.std(axis=0) > 0.01).all()
  assert np.isfinite(extras['log_prob']).all()


@pytest.mark.parametrize('name', SPECS)
def test_a_spec_survives_json(name):
  assert spec_files.decode(spec_files.encode(SPECS[name])) == SPECS[name]


def test_raw_actions_of_minus_one_and_one_are_the_bounds():
  actions = PolicyNetwork(SPECS['box']).to_action(
    jnp.array([[-1, 1], [0, 0.5], [9, -9]])
  )
  np.testing.assert_allclose(actions, [[0.1, 10], [0.2, -5], [0.3, -50]], rtol=1e-6)


def test_masked_choices_are_never_taken_and_have_no_probability():
  mask = jnp.array([True, False, True, False, True])
  actions, extras, _ = act(
    SPECS['masked'], {'observation': jnp.zeros(3), 'action_mask': mask}
  )
  assert set(map(tuple, actions)) == {(0, 11), (2, 11)}
  np.testing.assert_allclose(extras['log_prob'], np.log(0.5), atol=1e-5)


def test_only_continuous_features_are_standardised_and_then_clipped():
  policy = PolicyNetwork(
    SPECS['nested_with_image'], normalize_observations=True, observation_clip=2
  )
  continuous = np.array([[1, 10, 5], [3, 30, 5]], np.float32)
  camera = np.full((2, 8, 8, 3), 200, np.uint8)
  seen = {'camera': camera, 'rest': (continuous, np.array([0, 3]))}
  params = policy.update_statistics(jax.jit(policy.init)(KEY), seen)
  later = seen | {'rest': (continuous + np.float32([0, 25, 0]), np.array([0, 3]))}
  features = policy.features(params, later)
  np.testing.assert_allclose(features.continuous, [[-1, 1.5, 0], [1, 2, 0]], atol=1e-5)
  np.testing.assert_array_equal(features.categories, np.eye(4)[[0, 3]])
  np.testing.assert_array_equal(features.images[0], camera, strict=True)


@pytest.mark.parametrize(
  ('spec', 'message'),
  [
    (SPECS['box']._replace(actions={'a': DiscreteArray(2)}), 'must be one array'),
    (SPECS['masked']._replace(actions=DiscreteArray(4)), 'has 5 flags'),
    (SPECS['masked']._replace(actions=SPECS['box'].actions), 'needs discrete actions'),
  ],
)
def test_what_does_not_fit_is_refused(spec, message):
  with pytest.raises(UsageError, match=message):
    jax.eval_shape(PolicyNetwork(spec).init, KEY)


@pytest.mark.parametrize('shape', [(3, 5), (4, 4), (2, 2, 3, 5)])
def test_orthogonal_weights_are_haikus_with_no_batched_factorisation(shape):
  def draw(initializer):
    init = hk.transform(lambda: hk.get_parameter('w', shape, init=initializer)).init
    return jax.jit(jax.vmap(lambda key: init(key)['~']['w']))

  keys = jax.random.split(jax.random.key(0), 7)
  ours, theirs = draw(orthogonal(2.0)), draw(hk.initializers.Orthogonal(2.0))
  np.testing.assert_array_equal(ours(keys), theirs(keys))
  batched = [
    any(
      'geqrf' in line and 'tensor<7x' in line
      for line in f.lower(keys).as_text().split('\n')
    )
    for f in (ours, theirs)
  ]
  assert batched == [False, True] or jax.default_backend() != 'cpu'


def test_late_in_a_run_the_noise_is_capped_and_the_statistics_stay():
  policy = fakes.make_policy(
    PointCircle(),
    normalize_observations=True,
    statistics_until=0.5,
    std_schedule=maths.late_decay,
  )
  old, seen = policy.init(jax.random.key(0)), np.ones((4, 9), np.float32)
  early, late = (policy.updated(old, old.weights, seen, x) for x in (0.4, 0.75))
  assert (early.statistics.num_samples, late.statistics.num_samples) == (4, 0)
  stds = [np.exp(x.weights['~']['log_std']).mean() for x in (early, late)]
  assert stds == pytest.approx([1, 0.1**0.5], rel=1e-4)
