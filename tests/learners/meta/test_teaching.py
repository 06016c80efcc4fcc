"""The warm start: its lessons, its loss, and that a rule learns them."""

import jax
import numpy as np
import pytest

from acmelike.learners import GAE, TeachingLearner
from acmelike.networks.update_rule import RuleInputs
from acmelike.runs.saved_rules import load_rule
from acmelike.sources import LessonSource
from tests import fakes
from tests.rules import KEY, RULE, random_like, softmax

SOURCE = LessonSource(64, 6)


@pytest.fixture(scope='module')
def lessons():
  return jax.device_get(jax.jit(SOURCE.produce)((), None, KEY)[1].data)


def advantages_of(x):
  found = np.zeros((64, 7))
  for t in reversed(range(6)):
    future = 0.99 * x.discount[:, t] * x.next_value[:, t]
    later = 0.99 * 0.95 * ~x.last[:, t] * found[:, t + 1]
    found[:, t] = x.reward[:, t] + future - x.value[:, t] + later
  return found[:, :6]


def targets_of(rule, weights, x, signs):
  now, after = (softmax(v[..., None] * signs / 2) for v in (x.value, x.next_value))
  truncated = x.last & (x.discount == 1)
  inputs = RuleInputs(x.reward, x.last, x.probability, now, after, 0, 1, truncated)
  return jax.device_get(jax.jit(rule.apply)(weights, inputs))


def test_lessons_have_both_kinds_of_end_and_values_that_follow_on(lessons):
  assert set(lessons.discount[lessons.last]) == {0, 1}
  assert lessons.discount[~lessons.last].all()
  np.testing.assert_array_equal(lessons.value[:, 1:], lessons.next_value[:, :-1])
  assert 2 < np.abs(lessons.value).max() <= 3.5


def test_the_loss_is_the_distance_from_an_actor_critics_targets(lessons):
  weights, signs = (
    random_like(np.random.default_rng(0), RULE.init),
    np.array([1, 1, -1]),
  )
  advantages, targets = (
    advantages_of(lessons),
    targets_of(RULE, weights, lessons, signs),
  )
  logits = (
    targets.prediction_logits - (lessons.value + advantages)[..., None] * signs / 2
  )
  errors = targets.policy - advantages, logits - logits.mean(axis=-1, keepdims=True)
  loss, _ = jax.jit(TeachingLearner(RULE, 1, GAE(0.99, 0.95)).loss)(weights, lessons)
  assert loss == pytest.approx(sum(np.sqrt(x**2 + 1e-4).mean() for x in errors), 1e-4)


def test_steps_bring_the_loss_down(lessons):
  learner = TeachingLearner(RULE, 200)

  def step(state, key):
    return learner.step(state, fakes.as_sample(lessons), key)[:2]

  metrics = jax.lax.scan(step, learner.init(KEY), jax.random.split(KEY, 200))[1]
  assert all(x[-1] < 0.6 * x[0] for x in metrics.values())


def test_the_shipped_rules_policy_targets_are_close_to_advantages(lessons):
  rule = load_rule()
  targets = targets_of(rule.network, rule.weights, lessons, np.repeat([1, -1], 4))
  assert np.corrcoef(targets.policy.ravel(), advantages_of(lessons).ravel())[0, 1] > 0.9
