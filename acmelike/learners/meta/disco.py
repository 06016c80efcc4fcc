"""Disco103 (Oh et al. 2025): an agent that follows a discovered update rule."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import gin
import jax
import jax.numpy as jnp
import optax
import rlax

from acmelike.components import Count, Fraction, NonNegative, Positive, component
from acmelike.core import Key, Metrics, Sample, Step, Tree, across
from acmelike.core.batching import map_where
from acmelike.core.trees import merge_leading_axes, split_leading_axis, take
from acmelike.errors import UsageError
from acmelike.maths import Optimizer, RewardScale
from acmelike.networks import Categorical, PolicyNetwork, PolicyParams, disco_rule
from acmelike.networks.disco_heads import DiscoHeads, to_two_hot, to_value
from acmelike.networks.disco_rule import DiscoWeights, Inputs, Reading, Readings
from acmelike.utils.nested_actions import refuse_mixed

_MOVING_AVERAGE = optax.ema(0.99)


class DiscoState(NamedTuple):
  policy: PolicyParams
  heads: Tree
  target: Tree  # The weights of both.
  optimizers: tuple[Tree, Tree]
  rule: DiscoWeights  # Here, so that a run resumes with the rule that it began with.
  lifetime: disco_rule.LSTMState
  moments: Tree  # Moving averages of the advantages and their squares.
  reward_scale: RewardScale
  updates: jax.Array


class Lessons(NamedTuple):
  """What the agent should have given at each step. Leaves: [B, T, ...]."""

  rule: disco_rule.Targets
  q: jax.Array
  next_logits: jax.Array


@gin.configurable
def clipped_adam(learning_rate: float) -> optax.GradientTransformation:
  """Adam, but no weight moves by more than the learning rate in a step."""
  return optax.chain(optax.scale_by_adam(), optax.clip(1), optax.scale(-learning_rate))


def _kl(target: jax.Array, logits: jax.Array) -> jax.Array:
  return Categorical(target[:, None]).kl(Categorical(logits[:, None]))


def _at(x: jax.Array, actions: jax.Array) -> jax.Array:
  return jnp.take_along_axis(x, actions[..., None], axis=-1)[..., 0]


@component
class DiscoLearner:
  """One gradient step on each batch of sequences, towards a frozen rule's targets:

      KL(pi' || pi(s)) + KL(y' || y(s)) + KL(z' || z(s, a))
        + KL(pi(next s) || its prediction from s, a) + value_cost * Q's cross-entropy

  y and z mean whatever the rule makes of them. Q learns Retrace's targets, and gives
  the rule its advantages. Beyond the authors' code, time limits bootstrap, forbidden
  actions are left out, and rewards are in the unit of a `RewardScale`.

  Attributes:
    rule: returns the rule's weights. It is called only to train, so a run's policy
      loads without their file.
    optimizer: of the policy, with the torso that it shares.
    heads_optimizer: the authors have one for all. But the rule steers by the
      predictions, and in a short run misleads a policy that is ahead of them.
    discount: of Q. The rule has no setting for how far y and z look.
    lambda_: of Retrace.
    target_rate: how far the target network moves to the online one at each update.
    reward_size: how large a usual reward is, as the rule sees it.
  """

  max_lag = math.inf

  policy: PolicyNetwork
  num_updates: Count
  rule: Callable[[], DiscoWeights]
  heads: DiscoHeads = dataclasses.field(default_factory=DiscoHeads)
  optimizer: Optimizer = dataclasses.field(default_factory=Optimizer)
  heads_optimizer: Optimizer = dataclasses.field(default_factory=Optimizer)
  discount: Fraction = 0.997
  lambda_: Fraction = 0.95
  target_rate: Fraction = 0.1
  value_cost: NonNegative = 0.2
  reward_size: Positive = 1.0

  def __post_init__(self) -> None:
    refuse_mixed(actions := self.policy.spec.actions, 'Disco103')
    if not self.policy.is_discrete or math.prod(actions.shape) != 1:
      raise UsageError(
        f'Disco103 needs one discrete action, and these are {actions.dtype}'
        f'{list(actions.shape)}. gin/sac.gin takes real ones, and gin/ppo.gin any.'
      )
    if self.policy.tabular or self.policy.head != 'plain':
      raise UsageError(
        "Disco103's predictions share the policy's hidden layers, so it needs "
        "PolicyNetwork.tabular = False and PolicyNetwork.head = 'plain'."
      )

  @functools.cached_property
  def _rule(self) -> DiscoWeights:
    with jax.ensure_compile_time_eval():  # Or it would keep one trace's tracers.
      return self.rule()

  def init(self, key: Key) -> DiscoState:
    policy_key, heads_key = jax.random.split(key)
    policy = self.policy.init(policy_key)
    heads = self.heads.init(heads_key, self.policy, policy.weights)
    return DiscoState(
      policy=policy,
      heads=heads,
      target=(policy.weights, heads),
      optimizers=(
        self.optimizer.init(policy.weights),
        self.heads_optimizer.init(heads),
      ),
      rule=jax.tree.map(jnp.asarray, self._rule),
      lifetime=disco_rule.new_lifetime(),
      moments=_MOVING_AVERAGE.init(jnp.zeros(2)),
      reward_scale=RewardScale.empty(),
      updates=jnp.int32(0),
    )

  def params(self, state: DiscoState) -> PolicyParams:
    return state.policy

  def params_spec(self) -> PolicyParams:
    return jax.eval_shape(self.policy.init, jax.random.key(0))

  def learning_rate_at(self, updates: int) -> float:
    return self.optimizer.rate_at(updates / self.num_updates)

  def step(
    self, state: DiscoState, sample: Sample[Step], key: Key
  ) -> tuple[DiscoState, Metrics, None]:
    steps = sample.data
    if not (isinstance(steps, Step) and steps.reward.ndim == 2):
      raise UsageError('Disco103 needs sequences: Phase.adder = @SequenceAdder.')
    scale = state.reward_scale.update(steps.reward)
    unit = scale.unit / self.reward_size
    steps = steps._replace(reward=steps.reward / unit)
    state, lessons = self.lessons(state._replace(reward_scale=scale), steps)

    weights, flat = (state.policy.weights, state.heads), merge_leading_axes(steps)
    gradient, metrics = jax.grad(self.loss, has_aux=True)(
      weights, state.policy, flat, merge_leading_axes(lessons)
    )
    progress = state.updates / self.num_updates
    own, optimizer = self.optimizer.step(
      weights[0], state.optimizers[0], gradient[0], progress
    )
    heads, heads_optimizer = self.heads_optimizer.step(
      weights[1], state.optimizers[1], gradient[1], progress
    )
    state = state._replace(
      policy=self.policy.updated(state.policy, own, flat.observation, progress),
      heads=heads,
      target=optax.incremental_update(weights, state.target, self.target_rate),
      optimizers=(optimizer, heads_optimizer),
      updates=state.updates + 1,
    )
    return state, {**metrics, 'value': unit * lessons.q.mean()}, None

  def lessons(self, state: DiscoState, steps: Step) -> tuple[DiscoState, Lessons]:
    """For sequences [B, T]. The rule's own state takes them in."""
    before, after = self._read_sequences(state, steps)
    if not (isinstance(steps.extras, dict) and 'logits' in steps.extras):
      raise UsageError('Disco103 needs Phase.actor = @LogitsActor.')
    behaviour, actions = steps.extras['logits'], steps.extras['sample'][..., 0]
    log_ratios = jax.nn.log_softmax(before.online.logits) - jax.nn.log_softmax(
      behaviour
    )
    traces = self.lambda_ * jnp.exp(jnp.minimum(_at(log_ratios, actions), 0))
    q = jax.vmap(rlax.general_off_policy_returns_from_q_and_v)(
      q_t=_at(before.target.q, actions)[:, 1:],
      v_t=after.expected(after.target.q),
      r_t=steps.reward,
      discount_t=self.discount * steps.discount,
      c_t=traces[:, 1:] * ~steps.last[:, :-1],
    )
    values = before.expected(before.target.q)
    advantage, action_advantages = q - values, before.target.q - values[..., None]
    seen = across.mean(jnp.stack([advantage.mean(), jnp.mean(advantage**2)]))
    (mean, square), moments = _MOVING_AVERAGE.update(seen, state.moments)
    std = jnp.sqrt(jnp.maximum(square - mean**2, 0) + 1e-12) + 1e-6

    inputs = Inputs(
      before=before,
      after=after,
      behaviour_logits=behaviour,
      action=actions,
      reward=steps.reward,
      continues=steps.discount > 0,
      stops=steps.last | (steps.discount == 0),
      advantage=advantage,
      standard_advantage=(advantage - mean) / std,
      action_advantages=action_advantages,
      standard_action_advantages=(action_advantages - mean) / std,
    )
    rule = functools.partial(disco_rule.targets, state.rule, state.lifetime)
    targets, reports = jax.vmap(rule)(inputs)
    report = across.mean(reports.mean(axis=(0, 1)))
    lifetime = disco_rule.aged(state.rule, state.lifetime, report)
    state = state._replace(lifetime=lifetime, moments=moments)
    return state, Lessons(targets, q, after.online.logits)

  def loss(
    self, weights: Tree, params: PolicyParams, steps: Step, lessons: Lessons
  ) -> tuple[jax.Array, Metrics]:
    """Of the policy's and the heads' weights, on steps [N]."""
    features = self.policy.features(params, steps.observation)
    own = self.heads.apply(self.policy, weights, features, steps.extras['sample'])
    next_policy = _kl(lessons.next_logits, own.next_policy[:, 0])
    losses = {
      'policy_loss': _kl(lessons.rule.policy, own.policy),
      'y_loss': _kl(lessons.rule.y, own.y),
      'z_loss': _kl(lessons.rule.z, own.z[:, 0]),
      'next_policy_loss': jnp.where(steps.discount > 0, next_policy, 0),
    }
    critic = optax.softmax_cross_entropy(own.q[:, 0], to_two_hot(lessons.q))
    loss = jnp.mean(sum(losses.values()) + self.value_cost * critic)
    others = {
      'critic_loss': critic,
      'entropy': Categorical(own.policy[:, None]).entropy(),
    }
    return loss, jax.tree.map(jnp.mean, losses | others)

  def _read_sequences(
    self, state: DiscoState, steps: Step
  ) -> tuple[Readings, Readings]:
    """At each step's observation, and at its true successor. Leaves: [B, T, ...]."""

    def read(observations: Tree) -> Readings:
      features = self.policy.features(state.policy, observations)

      def by(weights: Tree) -> Reading:
        own = self.heads.apply(self.policy, weights, features)
        y = disco_rule.embed(state.rule, 'y', own.y)
        z = disco_rule.embed(state.rule, 'z', own.z)
        return Reading(own.policy, to_value(own.q), y, z)

      return Readings(by((state.policy.weights, state.heads)), by(state.target))

    (size, length), flat = steps.reward.shape, merge_leading_axes(steps)
    before = read(flat.observation)
    # Most successors are the next step's observation, which has been read.
    after = map_where(
      lambda x: take(read(take(x, None)), 0),
      (flat.next_observation,),
      wanted=(steps.last | (jnp.arange(length) == length - 1)).ravel(),
      chunk_size=2 * size,
      results=jax.tree.map(lambda x: jnp.roll(x, -1, axis=0), before),
    )
    return split_leading_axis((before, after), length)
