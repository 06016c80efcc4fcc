"""An agent's life on one level: it starts fresh, learns, and is evaluated."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from acmelike.components import Count, construct
from acmelike.core import Actor, Adder, Key, Learner, LevelFamily, Sample, Step, Tree
from acmelike.core.traits import AdderTraits
from acmelike.errors import UsageError
from acmelike.learners import RuleAgent
from acmelike.learners.common import trajectories
from acmelike.learners.meta.rule_agent import RuleAgentState
from acmelike.maths.draws import log_uniform_integer
from acmelike.networks import PolicyParams
from acmelike.sources.rollout.environment import EnvironmentSource
from acmelike.sources.rollout.rollouts import PureRollout

# An agent's updates: one number, or the ends of a log-uniform range.
Lifetime = Count | Sequence[Count]


class Task(NamedTuple):
  level: Tree
  lifetime: Any


@dataclasses.dataclass(frozen=True, eq=False)
class Lifetimes:
  """How a source's agents live. Each method is for one agent: callers batch them."""

  family: LevelFamily
  agent: RuleAgent
  actor: Actor
  adder: Adder
  num_envs: int
  lifetime: Lifetime

  def __post_init__(self) -> None:
    if not isinstance(self.family, LevelFamily):
      raise UsageError(
        "A rule is learned on a family of levels, such as ENV='grid:small', with no "
        'time limit, action repeat or cost function added. To use a rule on '
        f'{type(self.family).__name__}, see gin/learned_rule.gin.'
      )
    if self.agent.policy.precision != 'float32':
      raise UsageError(
        "A rule is learned in float32, from small changes in its agents' weights. "
        'Leave gin/with/bf16.gin out.'
      )
    if AdderTraits.of(self.adder).overlap:
      raise UsageError('A rule is learned from sequences with no overlap.')
    if len(self.span) != 2 or self.span[0] > self.span[1]:
      raise UsageError(
        f'A lifetime must be a number or (shortest, longest), but is {self.lifetime}.'
      )

  @property
  def span(self) -> Sequence[int]:
    """The shortest and the longest lifetime."""
    return (self.lifetime,) * 2 if isinstance(self.lifetime, int) else self.lifetime

  @property
  def steps_per_update(self) -> int:
    return self.num_envs * self.adder.period

  def draw_task(self, key: Key) -> Task:
    level_key, key = jax.random.split(key)
    return Task(self.family.draw_level(level_key), log_uniform_integer(key, *self.span))

  def source_on(self, level: Tree) -> EnvironmentSource:
    environment = self.family.at_level(level)
    return EnvironmentSource(environment, self.actor, self.adder, self.num_envs)

  def live_by_rule(self, rule_weights: Tree, task: Task, key: Key) -> PolicyParams:
    """The policy that a fresh agent ends with."""
    return self.last_state(rule_weights, task, key).policy

  def last_state(self, rule_weights: Tree, task: Task, key: Key) -> RuleAgentState:
    """That agent's whole state, with its prediction."""

    def update(state: Tree, steps: Step, key: Key) -> Tree:
      batch = trajectories.make_batch(self.agent.policy, state.policy, steps)
      return self.agent.update(rule_weights, state, batch)[0]

    def init(key: Key) -> Tree:
      return self.agent.init(key, task.lifetime)

    return self._live(init, lambda state: state.policy, update, task, key)

  def make_learner(self, constructor: Callable[..., Learner]) -> Learner:
    """For the agents' policy. Its schedules run over the longest lifetime."""
    offered = {'policy': self.agent.policy, 'num_updates': self.span[1]}
    return construct(constructor, offered)

  def live_by_learner(self, learner: Learner, task: Task, key: Key) -> PolicyParams:
    """The policy that an ordinary learner ends with."""

    def update(state: Tree, steps: Step, key: Key) -> Tree:
      sample = Sample(steps, jnp.arange(self.num_envs), jnp.ones(self.num_envs))
      return learner.step(state, sample, key)[0]

    return learner.params(self._live(learner.init, learner.params, update, task, key))

  def mean_return(self, level: Tree, params: PolicyParams, key: Key) -> jax.Array:
    """Exact if the family allows, and otherwise of one episode in each environment."""
    environment, policy = self.family.at_level(level), self.agent.policy

    def probabilities(observations: Tree) -> jax.Array:
      pi: Any = policy.apply(params.weights, policy.features(params, observations))
      return jax.nn.softmax(pi.logits[:, 0])

    if self.family.has_exact_returns:
      return environment.exact_return(probabilities)
    rollout = PureRollout(environment, self.actor, self.num_envs, explore=True)
    keys = jax.random.split(key)
    _, steps = rollout.unroll(
      rollout.init(keys[0]), params, keys[1], self.family.max_episode_steps
    )
    in_first_episode = jnp.cumsum(steps.last, axis=0) - steps.last == 0
    return jnp.sum(steps.reward, where=in_first_episode) / self.num_envs

  def beside_uniform(
    self, level: Tree, policies: Sequence[PolicyParams], key: Key
  ) -> tuple[jax.Array, jax.Array]:
    """The policies' mean returns, and that of the uniform one, which has no weights."""
    stacked = jax.tree.map(lambda *x: jnp.stack([*x, jnp.zeros_like(x[0])]), *policies)
    returns = jax.vmap(self.mean_return, (None, 0, None))(level, stacked, key)
    return returns[:-1], returns[-1]

  def _live(
    self,
    init: Callable[[Key], Tree],
    params_of: Callable[[Tree], PolicyParams],
    update: Callable[[Tree, Step, Key], Tree],
    task: Task,
    key: Key,
  ) -> Tree:
    source = self.source_on(task.level)
    agent_key, source_key, key = jax.random.split(key, 3)

    def iterate(age: jax.Array, states: Tree) -> Tree:
      agent, rollout = states
      rollout_key, update_key = jax.random.split(jax.random.fold_in(key, age))
      rollout, items, _ = source.produce(rollout, params_of(agent), rollout_key)
      return update(agent, items.data, update_key), rollout

    agent = init(agent_key)
    states = agent, source.init(source_key, params_of(agent))
    shortest, longest = self.span
    updates = longest if shortest == longest else task.lifetime
    return jax.lax.fori_loop(0, updates, iterate, states)[0]
