"""What every learner promises. Only shapes are traced, so nothing is compiled."""

import functools
import importlib
import pkgutil

import jax
import numpy as np
import pytest

from acmelike import core, learners, networks
from acmelike.core import abilities
from acmelike.core.spending import Outlook
from acmelike.errors import UsageError
from acmelike.learners.meta.evolution import PairedTrial
from acmelike.learners.meta.lpg import Window
from acmelike.learners.offline.fitted_q import Backup, FittedQLearner
from acmelike.networks import disco_rule
from acmelike.sources import LessonSource
from tests import fakes, rules
from tests.networks.test_policy import SPECS

KEY = jax.random.key(0)
B = 4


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


def zeros(*shape):
  return np.zeros(shape, np.float32)


def policy_for(spec, **options):
  return networks.PolicyNetwork(spec, normalize_observations=True, **options)


def blank_steps(spec):
  return blank_sample(learners.A2CLearner(policy_for(spec)), spec).data


def blank_transitions(spec):
  observation, action = core.zeros_like_spec((spec.observations, spec.actions), (B,))
  return core.Transition(observation, action, *zeros(3, B), observation)


# Each of these makes a learner of that class, and a batch of its items.


def on_policy(cls, spec, **options):
  return cls(policy_for(spec), 5, **options), blank_steps(spec)


def off_policy(cls, spec, **options):
  return cls(policy_for(spec, **options), 5), blank_transitions(spec)


def safe_iql(cls, spec):
  items = blank_transitions(spec)
  seen = items.observation, Outlook(zeros(B), zeros(B, 1))
  items = items._replace(observation=seen, next_observation=seen)
  return cls(networks.BudgetPolicy(spec), 5, 1.0), items


def idql(cls, spec):
  network = networks.ResidualNoiseNetwork(8, 1, 4)
  policy = networks.DiffusionPolicy(spec, network=network)
  return cls(policy, 5), blank_transitions(spec)


def denoising(cls, spec):
  return cls(networks.TrajectoryModel(spec, 8, networks.UNet(8, 1)), 5), blank_steps(
    spec
  )


def fitted_q(cls, spec):
  example = Backup(
    zeros(3), zeros(2), zeros(1), zeros(), zeros(3), zeros(1, 2), zeros(2)
  )
  learner = cls(example, [0, 0], np.array([[0], [1]]), width=4, num_updates=5)
  return learner, core.zeros_like_spec(example, (B,))


def learned_rule(cls, spec):
  def rule():
    shapes = jax.eval_shape(rules.RULE.init, KEY)
    weights = jax.tree.map(lambda x: zeros(*x.shape), shapes)
    return learners.LearnedRule(rules.RULE, weights)

  return on_policy(cls, spec, rule=rule)


def disco(cls, spec):
  def rule():
    return {x: {'w': zeros(*s), 'b': zeros(s[1])} for x, s in disco_rule.LAYERS.items()}

  learner, steps = on_policy(cls, spec, rule=rule)
  return learner, steps._replace(extras=steps.extras | {'logits': zeros(B, 8, 3)})


def lpg(cls, spec):
  agent = rules.table_agent(spec)
  state = jax.eval_shape(lambda: agent.init(KEY, 5))
  steps = rules.random_steps(np.random.default_rng(0), 3, 2, 5)
  window = Window(state, steps, zeros(2 * 5), zeros())
  return cls(agent, 5), jax.eval_shape(lambda: core.zeros_like_spec(window, (B,)))


def evolution(cls, spec):
  keys = jax.random.key_data(jax.random.split(KEY, B))
  return cls(rules.RULE, 5), PairedTrial(keys, zeros(B), zeros(B, 2))


def teaching(cls, spec):
  return cls(rules.RULE, 5), LessonSource(B, 4).output_spec(None)[0].data


constrained = functools.partial(on_policy, cost_limit=1.0)
squashed = functools.partial(off_policy, head='squashed')
bounded = functools.partial(off_policy, bounded_mean=True)
PRIORITIZING = 'DQNLearner', 'SACLearner', 'TD3Learner', 'TD3BCLearner'
ANY_SPACE = 'box', 'masked', 'nested_with_image'
SEQUENCES, TRANSITIONS = 'need sequences of steps', 'needs transitions'
# For each learner: how to make it, its spaces, and its refusal of other items.
LEARNERS = {
  learners.PPOLearner: (on_policy, ANY_SPACE, SEQUENCES),
  learners.A2CLearner: (on_policy, ANY_SPACE, SEQUENCES),
  learners.TRPOLearner: (on_policy, ANY_SPACE, SEQUENCES),
  learners.CPOLearner: (constrained, ANY_SPACE, SEQUENCES),
  learners.LagrangianLearner: (constrained, ANY_SPACE, SEQUENCES),
  learners.DQNLearner: (off_policy, ['nested_with_image'], TRANSITIONS),
  learners.SACLearner: (squashed, ['box'], TRANSITIONS),
  learners.TD3Learner: (bounded, ['box'], TRANSITIONS),
  learners.PQNLearner: (on_policy, ['nested_with_image'], 'needs sequences of steps'),
  learners.BCLearner: (off_policy, ['box', 'masked'], TRANSITIONS),
  learners.TD3BCLearner: (off_policy, ['box'], TRANSITIONS),
  learners.IQLLearner: (off_policy, ['box', 'masked'], TRANSITIONS),
  learners.SafeIQLLearner: (safe_iql, ['box', 'masked'], TRANSITIONS),
  learners.IDQLLearner: (idql, ['box'], TRANSITIONS),
  learners.DenoisingLearner: (denoising, ['box'], None),
  FittedQLearner: (fitted_q, ['box'], None),
  learners.LearnedRuleLearner: (learned_rule, ['discrete'], SEQUENCES),
  learners.DiscoLearner: (disco, ['nested_with_image'], 'needs sequences'),
  learners.LPGLearner: (lpg, ['discrete'], 'items of a MetaGradientSource'),
  learners.TeachingLearner: (teaching, ['discrete'], 'items of a LessonSource'),
  learners.EvolutionLearner: (evolution, ['discrete'], 'items of an EvolutionSource'),
}


@functools.cache
def make(cls, space):
  """The learner, the shapes of its first state, and a batch of items."""
  learner, items = LEARNERS[cls][0](cls, SPECS[space])
  return learner, jax.eval_shape(learner.init, KEY), items


def make_default(cls):
  return make(cls, LEARNERS[cls][1][0])


def structure(tree):
  leaves, nesting = jax.tree.flatten(tree)
  return nesting, [(x.shape, x.dtype) for x in leaves]


def assert_scalars(metrics):
  assert {type(name) for name in metrics} == {str}
  assert {x.shape for x in jax.tree.leaves(metrics)} == {()}


def test_no_shipped_learner_is_left_out():
  modules = pkgutil.walk_packages(learners.__path__, 'acmelike.learners.')
  shipped = {
    name
    for module in modules
    for name, value in vars(importlib.import_module(module.name)).items()
    if name.endswith('Learner')
    and isinstance(value, type)
    and value is not core.Learner
  }
  assert shipped == {cls.__name__ for cls in LEARNERS}


@pytest.mark.parametrize(
  ('cls', 'space'), [(cls, s) for cls, case in LEARNERS.items() for s in case[1]]
)
def test_a_step_keeps_the_structure_of_the_state_and_reports_scalars(cls, space):
  learner, state, items = make(cls, space)
  assert isinstance(learner, core.Learner)
  after, metrics, priorities = jax.eval_shape(
    lambda state, items: learner.step(state, fakes.as_sample(items), KEY), state, items
  )
  assert structure(after) == structure(state)
  assert_scalars(metrics)
  if cls.__name__ in PRIORITIZING:
    assert (priorities.shape, priorities.dtype) == ((B,), np.float32)
  else:
    assert priorities is None


@pytest.mark.parametrize('cls', [cls for cls, case in LEARNERS.items() if case[2]])
def test_items_of_another_kind_are_refused(cls):
  learner, state, _ = make_default(cls)
  with pytest.raises(UsageError, match=LEARNERS[cls][2]):
    jax.eval_shape(learner.step, state, fakes.as_sample(zeros(B)), KEY)


def test_a_denoising_learner_refuses_a_dataset_of_another_kind():
  model = make_default(learners.DenoisingLearner)[0].model
  with pytest.raises(UsageError, match='needs windows of 8 steps'):
    learners.DenoisingLearner(model, 5, dataset=blank_transitions(model.spec))


@pytest.mark.parametrize('cls', LEARNERS)
def test_each_ability_returns_the_right_structure(cls):
  learner, state, items = make_default(cls)
  params = jax.eval_shape(learner.params, state)
  if found := core.find(abilities.Validatable, learner):
    assert_scalars(losses := jax.eval_shape(found.losses, state, items, KEY))
    # One of those by which a recipe's validator keeps the best parameters.
    assert {'imitation_loss', 'diffusion_loss'} & set(losses)
  if found := core.find(abilities.TrainsEncoder, learner):
    loss = jax.eval_shape(found.encoder_loss, state, fakes.as_sample(items), KEY)
    assert loss.shape == ()
  if found := core.find(abilities.GivesTDErrors, learner):
    assert [x.shape for x in jax.eval_shape(found.td_errors, state, items, KEY)] == [
      (B,)
    ] * 2
  if found := core.find(abilities.PartlyValidated, learner):
    chosen = jax.eval_shape(found.validated_params, params, params)
    assert structure(chosen) == structure(params)
  if found := core.find(abilities.WarmStartable, learner):
    warm = jax.eval_shape(found.with_params, state, params)
    assert structure(warm) == structure(state)
  if found := core.find(abilities.HasParamsSpec, learner):
    assert structure(found.params_spec()) == structure(params)
  if found := core.find(abilities.HasLearningRate, learner):
    rate = found.learning_rate_at(1)
    assert isinstance(rate, float) and rate > 0
