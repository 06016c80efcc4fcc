"""What every learner promises, on every kind of space."""

import functools

import jax
import numpy as np
import pytest

from acmelike import core, learners
from acmelike.errors import UsageError
from tests import fakes
from tests.networks.test_policy import SPECS

LEARNERS = [
  learners.PPOLearner,
  learners.A2CLearner,
  learners.TRPOLearner,
  functools.partial(learners.CPOLearner, cost_limit=1.0),
  functools.partial(learners.LagrangianLearner, cost_limit=1.0),
]
KEY = jax.random.key(0)


def blank_sample(learner, spec):
  def make():
    observation = core.zeros_like_spec(spec.observations, (32,))
    params = learner.params(learner.init(KEY))
    pi = learner.policy.apply(
      params.weights, learner.policy.features(params, observation)
    )
    zeros, mode = np.zeros(32, np.float32), pi.mode()
    step = core.Step(
      observation,
      mode,
      zeros,
      zeros,
      zeros,
      zeros > 0,
      observation,
      core.EpisodeTotals(zeros, zeros, zeros.astype(np.int32)),
      {'sample': mode, 'log_prob': zeros},
    )
    return fakes.as_sample(jax.tree.map(lambda x: x.reshape(4, 8, *x.shape[1:]), step))

  return jax.eval_shape(make)


@pytest.mark.parametrize('make_learner', LEARNERS)
@pytest.mark.parametrize('name', ['box', 'masked', 'nested_with_image'])
def test_a_step_keeps_the_form_of_the_state_and_reports_scalars(make_learner, name):
  learner = make_learner(
    fakes.PolicyNetwork(SPECS[name], normalize_observations=True), 5
  )
  assert isinstance(learner, core.Learner)
  state = jax.eval_shape(learner.init, KEY)
  sample = blank_sample(learner, SPECS[name])
  after, metrics, priorities = jax.eval_shape(learner.step, state, sample, KEY)
  forms = [jax.tree.map(lambda x: (x.shape, x.dtype), s) for s in (state, after)]
  assert forms[0] == forms[1]
  assert {x.shape for x in jax.tree.leaves(metrics)} == {()}
  assert priorities is None


@pytest.mark.parametrize('make_learner', LEARNERS)
def test_items_of_another_kind_are_refused(make_learner):
  learner = make_learner(fakes.PolicyNetwork(SPECS['box']), 5)
  with pytest.raises(UsageError, match='need sequences of steps'):
    learner.step(jax.eval_shape(learner.init, KEY), fakes.as_sample(np.zeros(4)), KEY)
