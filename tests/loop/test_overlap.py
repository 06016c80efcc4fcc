"""A learner that tolerates a lag updates while a host source produces."""

import json

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import acmelike
from acmelike import core, testing
from acmelike.environments import make_environment
from acmelike.errors import DivergenceError, SimulatorError, UsageError
from acmelike.loop import Loop
from acmelike.replay import Queue
from tests import fakes
from tests.environments.host.fakes import WALK, Walk

KEY = jax.random.key(0)
SAC = [
  'UniformTable.min_size = 16',
  'UniformTable.max_size = 200',
  'UniformTable.batch_size = 8',
  'MLPTorso.hidden_sizes = (8,)',
  'make_environment.num_workers = 0',
]


class Numbering:
  """Its items are 1, 2, 3, ..., and it notes the parameters that it is given."""

  on_host, steps_per_call = True, 1

  def __init__(self, fails_at=None):
    self.given, self._fails_at = [], fails_at

  def init(self, key, params):
    return 0

  def output_spec(self, params):
    return jax.eval_shape(lambda: (core.Items(jnp.ones(1), jnp.ones(1, bool)), {}))

  def produce(self, state, params, key):
    self.given.append(float(params))
    if state + 1 == self._fails_at:
      raise SimulatorError('The cable is loose.')
    return state + 1, core.Items(np.float32([state + 1]), np.ones(1, bool)), {}


class Digits:
  """Appends each item to its parameter as a decimal digit."""

  def __init__(self, max_lag, nan_at=None):
    self.max_lag, self._nan_at = max_lag, nan_at or -1

  def init(self, key):
    return 0.0

  def params(self, state):
    return state

  def step(self, state, sample, key):
    digit = sample.data[0]
    return jnp.where(digit == self._nan_at, jnp.nan, 10 * state + digit), {}, None


@pytest.mark.parametrize(
  ('max_lag', 'given', 'last'), [(0, [0, 1, 12, 123], 1234), (1, [0, 0, 1, 12], 123)]
)
def test_items_come_an_iteration_late_only_if_the_learner_allows(max_lag, given, last):
  loop = Loop(source := Numbering(), Queue(), Digits(max_lag))
  state = loop.run(loop.init(KEY), 4)
  assert (source.given, loop.params(state)) == (given, last)
  assert loop.counts(state) == (4, 4, loop.most_updates(4)) == (4, 4, 4 - max_lag)


def test_the_state_kept_at_a_failure_goes_on_with_no_item_lost_or_learned_twice():
  loop, kept = Loop(Numbering(fails_at=3), Queue(), Digits(1)), []
  with pytest.raises(SimulatorError):
    loop.run(loop.init(KEY), 9, kept.append)
  assert loop.counts(kept[-1]).iterations == 2
  mended = Loop(Numbering(), Queue(), Digits(1))
  assert mended.params(mended.run(kept[-1], 3)) == 1234


@pytest.mark.parametrize('fails_at', [None, 3])
def test_nan_neither_reaches_the_source_nor_is_left_to_be_saved(fails_at):
  loop = Loop(source := Numbering(fails_at), Queue(), Digits(1, nan_at=2))
  with pytest.raises(DivergenceError):
    loop.run(loop.init(KEY), 9)
  assert source.given == [0, 0, 1]


def test_the_actor_does_not_wait_for_the_learner():
  if jax.default_backend() != 'cpu':
    pytest.skip('An accelerator runs one program at a time.')
  kept, was_learning = [], []

  class Watching(Walk):
    def step(self, action):
      was_learning.extend(not state.updates.is_ready() for state in kept[-1:])
      return super().step(action)

  class Slow(testing.Drift):
    max_lag = 1

    def step(self, state, sample, key):
      x = jax.lax.fori_loop(0, 10**4, lambda _, x: jnp.sin(x), jnp.ones(10**4))
      return super().step(state, sample, key)[0], {'x': x.sum()}, None

  environment = make_environment(lambda: Watching(), num_workers=0)
  loop = fakes.make_loop(environment, Slow(fakes.make_policy(environment)), 1, 4)
  state = loop.run(loop.init(KEY), 1)  # It has no batch yet, and compiles.
  loop.run(state, 1, kept.append)
  loop.close()
  assert was_learning == [True] * 4


def test_a_run_repeats_however_it_is_cut_into_chunks():
  def train(*chunks):
    with acmelike.open_loop('gin/sac.gin', [*SAC, f'ENV = {WALK!r}']) as loop:
      state = loop.init(KEY)
      for iterations in chunks:
        state = loop.run(state, iterations)
      assert loop.counts(state).updates == 5 * 16
      return state

  fakes.assert_identical(train(6), train(1, 3, 2))


class Flaky(Walk):
  steps_left = None

  def step(self, action):
    if Flaky.steps_left is not None:
      Flaky.steps_left -= 1
      assert Flaky.steps_left > 0, 'The cable is loose.'
    return super().step(action)


gymnasium.register('OverlapFlaky-v0', Flaky, max_episode_steps=5)


def test_a_run_whose_simulator_fails_is_saved_and_resumes(tmp_path, monkeypatch):
  bindings = [*SAC, "ENV = 'gymnasium:OverlapFlaky-v0'", 'STEPS = 1600']
  bindings += ['Experiment.report_every = 800', 'Evaluator.every = 1600']
  monkeypatch.setattr(Flaky, 'steps_left', 600)
  with pytest.raises(SimulatorError, match=r'is saved at step [3-5]\d\d'):
    acmelike.train('gin/sac.gin', bindings, run_dir=tmp_path)
  monkeypatch.setattr(Flaky, 'steps_left', None)
  assert acmelike.train(run_dir=tmp_path)['steps'] == 1600
  rows = map(json.loads, (tmp_path / 'metrics.jsonl').read_text().splitlines())
  assert [row['steps'] for row in rows if row['steps']] == [800, 1600]


def test_a_budget_whose_only_batch_would_come_too_late_is_refused():
  bindings = ["ENV = 'gymnasium:CartPole-v1'", 'STEPS = 1024']
  with (
    pytest.raises(UsageError, match=r'an iteration later\. Raise STEPS to 2,048'),
    acmelike.open_loop('gin/pqn.gin', bindings),
  ):
    pass
