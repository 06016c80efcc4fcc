"""The two sources that learn a rule, on short chains."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from acmelike import core
from acmelike.actors import FeedForwardActor
from acmelike.adders import SequenceAdder
from acmelike.core.batching import map_in_chunks, map_where
from acmelike.environments import DelayedChains
from acmelike.learners import GAE, A2CLearner, LPGLearner, PlainCritic
from acmelike.networks import UpdateRule
from acmelike.networks.update_rule import RuleTargets
from acmelike.sources import (
  AlgorithmicRegret,
  EvolutionSource,
  MetaGradientSource,
  ReplaySampler,
)
from acmelike.sources.meta.level_scores import FinishedLife
from acmelike.sources.meta.lifetimes import Task
from tests.rules import KEY, RULE, random_like, sgd, table_agent, table_of

CHAINS = DelayedChains((2, 2))


def components(rule=RULE):
  agent = table_agent(core.make_environment_spec(CHAINS), rule)
  return CHAINS, agent, FeedForwardActor(agent.policy), SequenceAdder(4)


class Counted:
  """A score that counts how often it is really computed."""

  calls = 0

  def __call__(self, lifetimes, life, key):
    jax.debug.callback(self._count, life.best_return)
    return life.best_return

  def _count(self, _):
    self.calls += 1


@pytest.fixture(scope='module')
def population():
  critic = PlainCritic(advantage_estimator=GAE(1, 1), optimizer=sgd(0.5))
  sampler = ReplaySampler(12, Counted())
  source = MetaGradientSource(*components(), 4, 8, 8, 2, critic, sampler, chunk_size=3)
  weights = jax.tree.map(np.float32, random_like(np.random.default_rng(0), RULE.init))
  return source, weights, jax.jit(source.init)(KEY, weights)


def test_lives_end_in_turn_and_only_whole_ones_are_scored(population):
  source, weights, state = population
  jax.effects_barrier()
  source.sampler.score.calls, ages = 0, []
  for key in jax.random.split(KEY, 8):
    ages.append(state.lives.agent.age.tolist())
    state, _, metrics = source.produce(state, weights, key)
    assert metrics['lifetimes'].value == 1
    is_new = np.asarray(state.lives.agent.age == 0)
    for tree in (state.lives.agent.policy.weights, state.lives.critic.weights):
      assert_array_equal(table_of(tree).any(axis=(1, 2)), ~is_new)
  assert ages[:3] == [[0, 2, 4, 6], [2, 4, 6, 0], [4, 6, 0, 2]]
  jax.effects_barrier()
  assert source.sampler.score.calls == 8 - 3


def test_the_critic_learns_and_the_learner_replays_what_the_agent_did(population):
  source, weights, before = population
  state, items, _ = source.produce(before, weights, KEY)
  window = jax.tree.map(lambda x: x[0], items.data)
  assert window.rollouts.reward.size * 4 == source.steps_per_call
  replayed = jax.jit(LPGLearner(source.agent, 1).loss)(weights, window)[1][
    'policy_loss'
  ]
  log_probs = window.rollouts.extras['log_prob'][-1].ravel()
  scores = (window.advantages - window.advantages.mean()) / window.advantages.std()
  assert replayed == pytest.approx(-float(np.mean(log_probs * scores)), abs=1e-6)

  still = jax.tree.map(np.zeros_like, weights)  # So both actions stay in play.
  state = before
  for key in jax.random.split(KEY, 3):
    state, _, _ = source.produce(state, still, key)
  good = state.lives.task.level.good_action[0]
  values = table_of(state.lives.critic.weights)[0, :, 0]
  assert_allclose([values[1 + good], values[2 - good]], [1, -1], atol=0.15)


def test_a_diverged_agent_is_reset_counted_and_left_out(population):
  source, weights, state = population
  agents = state.lives.agent
  spoiled = jax.tree.map(lambda x: x.at[1].set(jnp.nan), agents.policy)
  sick = state._replace(
    lives=state.lives._replace(agent=agents._replace(policy=spoiled))
  )
  after, items, metrics = source.produce(sick, weights, KEY)
  assert metrics['diverged_agents'].value == 1
  assert items.data.weight.tolist() == [1, 0, 1, 1]
  assert after.lives.agent.age.tolist() == [2, 0, 6, 0]
  assert core.trees.all_finite((after.lives.agent, items, metrics))
  gradient = jax.jit(LPGLearner(source.agent, 1).gradient)
  clean = source.produce(state, weights, KEY)[1].data._replace(weight=items.data.weight)
  ours, theirs = (gradient(weights, x)[0]['gru']['w_h'] for x in (items.data, clean))
  assert np.any(theirs)
  assert_allclose(ours, theirs, rtol=1e-5)


@dataclasses.dataclass(frozen=True, eq=False)
class Reinforce(UpdateRule):
  """Its one weight multiplies the return of a two-step episode; NaN if over 0.15."""

  def init(self, key):
    return jnp.zeros(())

  def apply(self, weight, inputs):
    returns = jnp.repeat(inputs.reward[:, 1::2], 2, axis=1)
    return RuleTargets(
      jnp.where(weight > 0.15, jnp.nan, weight) * returns, inputs.prediction
    )


def test_pairs_differ_by_their_noise_alone_and_live_whole_lifetimes():
  source = EvolutionSource(*components(Reinforce()), 24, 64, (1, 6), chunk_size=5)
  state = source.init(KEY, 0.0)
  after, items, metrics = source.produce(state, jnp.zeros(()), KEY)
  lifetimes, fitness = np.asarray(state.tasks.lifetime), np.asarray(items.data.fitness)
  assert source.steps_taken(after) == 2 * lifetimes.sum() * 64 * 4
  noise = np.array(
    [
      0.1 * jax.random.normal(jax.random.wrap_key_data(k), (1,))[0]
      for k in items.data.noise_key
    ]
  )
  weights = np.stack([noise, -noise], axis=1)
  assert_array_equal(fitness == -np.inf, weights > 0.15)
  assert metrics['diverged_agents'].value == np.sum(weights > 0.15) > 0
  # On average the gap of the logits grows by rate * weight * 2 p (1 - p) an update.
  gap = np.zeros_like(weights)
  for age in range(6):
    p = 1 / (1 + np.exp(-gap))
    gap += (age < lifetimes[:, None]) * 5 * weights * 2 * p * (1 - p)
  healthy = weights <= 0.15
  assert_allclose(fitness[healthy], np.tanh(gap / 2)[healthy], rtol=0.1)


def test_regret_is_the_antagonists_return_less_the_agents():
  lifetimes = EvolutionSource(*components(), num_envs=16, lifetime=30).lifetimes
  score = AlgorithmicRegret(lambda policy: A2CLearner(policy, optimizer=sgd(5)))

  def regret(logit):
    task, params = lifetimes.draw_task(KEY), lifetimes.agent.policy.init(KEY)
    params = jax.tree.map(lambda x: x.at[0, task.level.good_action].set(logit), params)
    return score(lifetimes, FinishedLife(task, params), KEY)

  assert_allclose(
    jax.jit(jax.vmap(regret))(np.array([-20.0, 0, 20])), [2, 1, 0], atol=0.05
  )


def test_normalised_regret_is_a_share_of_what_there_is_to_gain():
  class Known:
    family = CHAINS  # The optimal return is 1.

    def make_learner(self, _): ...

    def live_by_learner(self, *_): ...

    def beside_uniform(self, level, policies, key):
      return (0.8, 0.6), policies[1]

  def regret(uniform):
    life = FinishedLife(Task(CHAINS.level, 1), policy=uniform)
    return AlgorithmicRegret(normalize=True)(Known(), life, KEY)

  assert_allclose([*map(regret, (-1.0, 0.5, 1.0))], [0.1, 0.4, 0], atol=1e-6)


def test_returns_that_cannot_be_exact_count_each_copys_first_episode():
  chains = DelayedChains((2, 9), distracting_bits=1)
  agent = table_agent(core.make_environment_spec(chains))
  policy = dataclasses.replace(agent.policy, tabular=False)
  agent = dataclasses.replace(agent, policy=policy)
  source = EvolutionSource(chains, agent, FeedForwardActor(policy), SequenceAdder(4))
  params = jax.tree.map(
    np.zeros_like, random_like(np.random.default_rng(0), policy.init)
  )
  params.weights['output']['b'][0] = 50
  level = chains.level._replace(length=2, good_action=1)
  assert jax.jit(source.lifetimes.mean_return)(level, params, KEY) == -1


@pytest.mark.parametrize('chunk_size', [1, 3, 9])
def test_chunks_change_nothing(chunk_size):
  x, wanted = jnp.arange(7.0), np.array([0, 1, 1, 0, 1, 0, 1], bool)
  assert_array_equal(map_in_chunks(jnp.square, (x,), chunk_size), x**2)
  blank = jnp.full(len(wanted), jnp.nan)
  found = map_where(jnp.square, (x,), jnp.array(wanted), chunk_size, blank)
  assert_array_equal(found, np.where(wanted, x**2, np.nan))
