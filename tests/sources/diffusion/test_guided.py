"""Windows, their decoding, guidance, and the source that joins them."""

import dataclasses
import functools
import itertools

import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from dm_env import specs
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, stats

from acmelike import adders, core, learners, networks, replay
from acmelike.datasets import Episodes, items
from acmelike.errors import DivergenceError, UsageError
from acmelike.loop import Loop
from acmelike.maths import HeunSampler
from acmelike.networks.trajectory_model import ModelParams
from acmelike.sources import Guidance, GuidedSource, WindowGenerator
from tests import fakes

KEY = jax.random.key(0)
SPEC = core.EnvironmentSpec(
  specs.Array((2,), np.float32), specs.BoundedArray((1,), np.float32, 0, 10)
)
# With a network that gives 0, the model is the exact denoiser of a unit Gaussian.
MODEL = networks.TrajectoryModel(SPEC, 4, lambda windows, level: 0 * windows)
PARAMS = ModelParams(
  {}, jnp.array([1.0, 2, 0.1, 5, 0]), jnp.array([2.0, 3, 0.5, 4, 0.4])
)
POLICY = networks.PolicyNetwork(SPEC, functools.partial(networks.MLPTorso, ()))
SLOPES, LOG_STD = np.array([[0.05], [-0.03]]), -1.0
POLICY_PARAMS = networks.PolicyParams(
  {
    '~': {'log_std': jnp.full((1, 1), LOG_STD)},
    'output': {'w': SLOPES, 'b': np.zeros(1)},
  },
  None,
)


def windows_of(lengths, terminated, length, stride):
  """Of episodes whose observations are (episode, time)."""
  seen = [(e, t) for e, size in enumerate(lengths) for t in range(size + 1)]
  rng, count = np.random.default_rng(0), sum(lengths)
  episodes = Episodes(
    np.float32(seen),
    np.float32(rng.uniform(0.1, 9.9, (count, 1))),
    rng.normal(size=count),
    np.array(lengths),
    np.array(terminated),
    np.ones(len(lengths), bool),
  )
  adder = adders.episode_windows(dataclasses.replace(MODEL, length=length), stride)
  chosen = np.arange(len(lengths))
  return items.Adding(episodes, chosen, episodes.terminated, adder).on_device()


@pytest.mark.parametrize(('length', 'stride'), [(4, 1), (4, 4), (7, 3)])
def test_windows_are_those_that_plain_python_cuts(length, stride):
  rng = np.random.default_rng(length + stride)
  lengths, terminated = rng.integers(1, 15, 4000), rng.random(4000) < 0.5  # Two chunks.
  expected = [
    [[episode, start + t] for t in range(length)]
    for episode, (size, ends) in enumerate(zip(lengths, terminated, strict=True))
    for start in [*range(0, size - length, stride), *[size - length] * int(ends)]
    if start >= 0
  ]
  assert (
    windows_of(lengths, terminated, length, stride).observation.tolist() == expected
  )


def test_real_windows_decode_to_their_transitions_and_keep_the_terminal_one():
  real = windows_of([6], [True], 4, 4)
  decoded = MODEL.decode(PARAMS, MODEL.encode(PARAMS, real))
  kept = np.asarray(decoded.episode.length > 0)
  assert_array_equal(kept, [[1, 1, 1, 0], [1, 1, 1, 1]])
  assert_array_equal(decoded.last, [[0, 0, 1, 0], [0, 0, 0, 1]])
  for name in ('observation', 'action', 'reward', 'discount'):
    assert_allclose(getattr(decoded, name)[kept], getattr(real, name)[kept], atol=1e-4)
  assert_allclose(
    decoded.next_observation[:, :3], real.next_observation[:, :3], atol=1e-5
  )
  assert decoded.discount[kept].tolist().count(0) == 1


def test_nothing_follows_a_terminal():
  windows = jnp.zeros((1, 4, 5)).at[0, 1:3, -1].set(2.0)
  decoded = MODEL.decode(PARAMS, windows)
  assert decoded.episode.length.tolist() == [[1, 2, 0, 0]]
  assert decoded.discount.tolist() == [[1, 0, 0, 0]]
  assert not any(x[0, 2:].any() for x in jax.tree.leaves(decoded))


def test_statistics_standardise_each_channel_and_spare_a_constant_one():
  real = windows_of([30] * 20, [False] * 20, 4, 2)
  params = (learner := learners.DenoisingLearner(MODEL, 1, real)).params(
    learner.init(KEY)
  )
  windows = MODEL.encode(params, real)
  assert_allclose(windows.mean(axis=(0, 1)), 0, atol=1e-4)
  assert_allclose(windows.std(axis=(0, 1)), [1, 1, 1, 1, 0], atol=1e-4)
  assert MODEL.decode(params, windows + 9).discount[:, :3].all()


def scaled_by_a_weight(windows, level):
  return hk.get_parameter('w', (), init=jnp.zeros) * windows


def test_denoising_draws_its_noise_levels_and_moves_its_average_when_due():
  model = dataclasses.replace(MODEL, network=scaled_by_a_weight)
  real = windows_of([30] * 200, [False] * 200, 4, 1)
  learner = learners.DenoisingLearner(model, 2, real, 0.0, 0.0, 0.25, average_every=2)
  step, sample = jax.jit(learner.step), fakes.as_sample(real)
  first, metrics, _ = step(learner.init(KEY), sample, KEY)
  second = step(first, sample, KEY)[0]
  # At sigma = 1 the loss is mean (noise - x)^2 / 2, and one channel of five is all 0.
  assert metrics['diffusion_loss'] == pytest.approx((1 + 4 / 5) / 2, rel=0.02)
  assert learner.params(first).weights['~']['w'] == 0 != first.weights['~']['w']
  assert learner.params(second).weights['~']['w'] == 0.25 * second.weights['~']['w']


@pytest.mark.parametrize('deterministic', [False, True])
def test_the_direction_is_the_densitys_gradient_in_the_actions_alone(deterministic):
  windows = np.random.default_rng(0).normal(size=(3, 4, 5))
  rows = windows * np.asarray(PARAMS.std) + np.asarray(PARAMS.mean)

  def total(standardised):
    actions = np.tanh(0.5 * standardised.reshape(3, 4, 1) + 0.1)
    std = 1 if deterministic else np.exp(LOG_STD)
    return stats.norm.logpdf(actions, rows[..., :2] @ SLOPES, std).sum()

  expected = np.zeros_like(windows)
  expected[..., 2] = optimize.approx_fprime(windows[..., 2].ravel(), total).reshape(
    3, 4
  )
  norms = np.linalg.norm(expected, axis=(1, 2), keepdims=True)
  for normalize, wanted in ((False, expected), (True, expected / norms)):
    guidance = Guidance(normalize=normalize, deterministic=deterministic)
    found = guidance.direction(MODEL, PARAMS, POLICY, POLICY_PARAMS, jnp.array(windows))
    assert_allclose(found, wanted, atol=1e-4)


def test_a_gradient_of_zero_gives_no_guidance():
  saturated = jnp.full((1, 4, 5), 1e3)
  assert not Guidance().direction(MODEL, PARAMS, POLICY, POLICY_PARAMS, saturated).any()


def test_the_weight_follows_its_schedule_down_to_the_floor():
  weights = Guidance(2.0, 0.3).weight(np.array([80, 1, 0.3]), np.array([0, 3, 5]), 8)
  assert_allclose(weights, [2 + 0.6 * np.sin(np.pi / 8), 2 * 5 / 8 + 0.6, 0], rtol=1e-6)


def make_source(strength=1.0, adder=None, **options):
  generator = WindowGenerator(
    HeunSampler(8), Guidance(strength, **options), chunk_size=48
  )
  return GuidedSource(MODEL, POLICY, adder or adders.NStepAdder(), 100, 3, generator)


def generations(source):
  """The first two, from one key."""
  state = source.with_model(source.init(KEY, POLICY_PARAMS), PARAMS)
  produce = jax.jit(source.produce)
  state, *first = produce(state, POLICY_PARAMS, KEY)
  return first, list(produce(state, POLICY_PARAMS, KEY)[1:])


@pytest.mark.parametrize('at_denoised', [False, True])
def test_zero_guidance_and_the_first_generation_are_unguided(at_denoised):
  unguided, again = generations(make_source(0.0))
  fakes.assert_identical(unguided, again)
  first, second = generations(make_source(2.0, at_denoised=at_denoised))
  floored = generations(make_source(2.0, noise_floor=100))[1]
  for same in (first, floored):
    jax.tree.map(functools.partial(assert_allclose, atol=1e-4), same, unguided)
  before, after = (np.divide(*x[1]['log_likelihood']) for x in (first, second))
  assert after > before + 0.1


def test_every_generated_step_becomes_an_item_within_its_window():
  single, double = (
    generations(make_source(adder=adders.NStepAdder(n, 0.5, 7)))[0] for n in (1, 2)
  )
  assert single[0].valid.sum() == double[0].valid.sum() == single[1]['reward'].count
  one, two = (
    jax.tree.map(lambda x, v=y[0].valid: x[v], y[0].data) for y in (single, double)
  )
  goes_on = np.isclose(one.next_observation[:-1], one.observation[1:]).all(axis=1)
  goes_on &= one.discount[:-1] > 0
  assert 0.3 < goes_on.mean() < 0.67
  assert_allclose(
    two.reward[:-1], one.reward[:-1] + 0.5 * goes_on * one.reward[1:], atol=1e-5
  )


def test_sampling_memory_is_bounded_by_the_chunk():
  model = networks.TrajectoryModel(SPEC, 8, networks.UNet(32, 2))
  params = jax.eval_shape(model.init, KEY)

  def working_bytes(count, chunk_size):
    generator = WindowGenerator(HeunSampler(4), chunk_size=chunk_size)
    sample = jax.jit(lambda params: generator.generate(model, params, KEY, count))
    return sample.lower(params).compile().memory_analysis().temp_size_in_bytes

  few = working_bytes(64, 32)
  assert working_bytes(1024, 32) < 1.5 * few < working_bytes(1024, 1024) / 4


def loop_and_state(source, table, model_params=PARAMS):
  loop = Loop(source, table, learners.BCLearner(POLICY, 10))
  state = loop.init(KEY)
  own = jax.tree.map(jnp.copy, model_params)
  return loop, state._replace(source=source.with_model(state.source, own))


def test_the_loop_regenerates_when_it_is_due_however_it_is_cut():
  loop, state = loop_and_state(make_source(), replay.GenerationTable(8))
  whole = loop.run(jax.tree.map(jnp.copy, state), 7)
  held = []
  for _ in range(7):
    state = loop.run(state, 1)
    held.append(np.array(state.table.items.reward))
  changes = [not np.array_equal(*pair) for pair in itertools.pairwise(held)]
  assert changes == [False, False, True, False, False, True]
  fakes.assert_identical(state, whole)
  assert loop.counts(state) == (7, 0, 7)
  assert loop.report(state)[1]['train/generations'] == 3


def test_data_that_is_not_finite_stops_the_loop():
  broken = PARAMS._replace(weights={'w': jnp.float32(np.nan)})
  model = dataclasses.replace(MODEL, network=lambda windows, level: windows * np.nan)
  source = dataclasses.replace(make_source(), model=model)
  loop, state = loop_and_state(
    source, replay.GenerationTable(8), broken._replace(weights={})
  )
  with pytest.raises(DivergenceError, match=r'iteration 1 .* data that is not finite'):
    loop.run(state, 5)


@pytest.mark.parametrize(('fraction', 'real'), [(0, 0), (1 / 16, 16), (1, 256)])
def test_batches_hold_exact_fractions_of_real_data_and_of_each_generation(
  fraction, real
):
  keeping_three = functools.partial(replay.GenerationTable, generations=3)
  table = replay.mix_with_dataset(np.zeros(5, np.int32), keeping_three, 256, fraction)
  state = table.init(core.Items(jnp.zeros(9, jnp.int32), jnp.ones(9, bool)))
  for number in range(1, 6):
    valid = np.arange(9) % number == 0
    state = table.insert(state, core.Items(jnp.where(valid, number, -1), valid))
    drawn = np.bincount(table.sample(state, KEY)[1].data, minlength=number + 1)
    kept = drawn[max(1, number - 2) :]
    assert (drawn[0], kept.sum()) == (real, 256 - real)
    assert np.ptp(kept) <= 1


def test_spaces_that_a_model_cannot_hold_are_refused():
  with pytest.raises(UsageError, match='real-valued actions'):
    networks.TrajectoryModel(SPEC._replace(actions=specs.DiscreteArray(2)))
  with pytest.raises(UsageError, match='real-valued observations'):
    networks.TrajectoryModel(SPEC._replace(observations=specs.DiscreteArray(2)))
