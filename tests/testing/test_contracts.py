"""Each check passes shipped components, and catches one with the usual mistakes."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from acmelike import actors, adders, learners, replay, testing
from acmelike.environments import PointCircle, make_environment
from acmelike.sources import EnvironmentSource
from tests import fakes

WALK = testing.LineWalk()
POLICY = fakes.make_policy(WALK)


def altered(component, method, change):
  """`component`, but `change` edits what that method returns."""

  def call(self, *arguments):
    return change(getattr(component, method)(*arguments))

  kind = type('Mine', (type(component),), {method: call})
  return kind(
    **{f.name: getattr(component, f.name) for f in dataclasses.fields(component)}
  )


@pytest.mark.parametrize(
  ('edit', 'words'),
  [
    ({'discount': 0.99}, 'discount of 1'),
    ({'cost': -1.0}, 'no negative cost'),
    ({'reward': np.nan}, 'finite'),
    ({'observation': 0.0}, 'as observation_spec says'),
  ],
)
def test_environments(edit, words):
  def change(result):
    return result[0], result[1]._replace(**jax.tree.map(jnp.float32, edit))

  with pytest.raises(AssertionError, match=words):
    testing.check_environment(altered(WALK, 'step', change))


def test_a_host_environment():
  pytest.importorskip('gymnasium')
  testing.check_environment(make_environment('gymnasium:CartPole-v1', num_workers=0))


def test_actors():
  policy = fakes.make_policy(PointCircle())
  actor, params = actors.FeedForwardActor(policy), policy.init(jax.random.key(0))
  testing.check_actor(actor, params, PointCircle())
  unclipped = altered(actor, 'select_action', lambda x: (x[1]['sample'], *x[1:]))
  with pytest.raises(AssertionError, match='Mine must keep within'):
    testing.check_actor(unclipped, params, PointCircle())
  with pytest.raises(AssertionError, match='must have initial_memory'):
    testing.check_actor(policy, params, PointCircle())


@pytest.mark.parametrize(
  'adder', [adders.SequenceAdder(5), adders.SequenceAdder(6, 2), adders.NStepAdder(3)]
)
def test_adders(adder):
  testing.check_adder(adder)


def test_an_adder_that_forgets_between_calls():
  def forget(result):
    return jax.tree.map(jnp.zeros_like, result[0]), result[1]

  with pytest.raises(AssertionError, match='the same items'):
    testing.check_adder(altered(adders.NStepAdder(3), 'add', forget))


def test_sources():
  source = EnvironmentSource(WALK, actors.RandomActor(POLICY.spec), adders.NStepAdder())
  testing.check_source(source, ())
  with pytest.raises(AssertionError, match='structure of its output'):
    testing.check_source(altered(source, 'output_spec', lambda x: (x[0], {})), ())


@pytest.mark.parametrize(
  'table',
  [replay.Queue(8), replay.UniformTable(64), replay.PrioritizedTable(64, 99, 9)],
)
def test_tables(table):
  testing.check_table(table)


def test_a_table_that_keeps_invalid_items():
  class Careless(replay.UniformTable):
    def insert(self, state, items):
      return super().insert(state, items._replace(valid=items.valid | True))

  with pytest.raises(AssertionError, match='only valid items'):
    testing.check_table(Careless(64, 100, 10))


def test_learners():
  testing.check_learner(learners.A2CLearner(POLICY), WALK)
  with pytest.raises(AssertionError, match='change its parameters'):
    testing.check_learner(testing.Drift(POLICY, rate=0), WALK)
  with pytest.raises(AssertionError, match='stay finite'):
    testing.check_learner(testing.Drift(POLICY, nan_after=2), WALK)
