"""From a torso's output to a distribution, and from raw actions to actions."""

from typing import Literal

import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np
from dm_env import specs

from acmelike.core import ACTION_MASK, Key, Tree
from acmelike.core.specs import bounds
from acmelike.errors import UsageError
from acmelike.networks.distributions import (
  IMPOSSIBLE,
  Categorical,
  Distribution,
  Gaussian,
  Mixed,
  SquashedGaussian,
)
from acmelike.networks.torsos import Hidden, output_layer
from acmelike.utils.nested_actions import are_choices, is_mixed, refuse_mixed

HeadKind = Literal['plain', 'dueling', 'squashed']

_LOG_STD_RANGE = (-5.0, 2.0)
_UNBOUNDED = 1e30  # Some environments write infinity as the largest float.
_MAX_CHOICES = 2**20
_OUTPUT_GAIN = 0.01  # So that the first policy is nearly the same in every state.


def flat_bounds(spec: specs.Array) -> tuple[np.ndarray, np.ndarray]:
  """The lowest and highest value of each element, [D]."""
  low, high = (np.broadcast_to(x, spec.shape).ravel() for x in bounds(spec))
  return low, high


def allowed_choices(exists: np.ndarray, mask: jax.Array) -> jax.Array:
  """Spreads an action mask [..., choices] over the choices that exist, [..., D, K]."""
  allowed = mask[..., np.cumsum(exists).reshape(exists.shape) - 1] & exists
  # Last observations often allow nothing: then the mask is ignored.
  return allowed | (exists & ~allowed.any(axis=-1, keepdims=True))


class CategoricalHead:
  """For integer actions: one independent choice for each element of the action."""

  def __init__(self, spec: specs.BoundedArray):
    self._spec = spec
    self._low, high = (bound.astype(np.int64) for bound in flat_bounds(spec))
    sizes = high - self._low + 1
    if sizes.max() > _MAX_CHOICES:
      raise UsageError(
        f'An integer action is a choice, and {sizes.max():,} are too many to choose '
        f'from: the actions are {spec}. Give their real bounds, or use floats.'
      )
    self._exists = np.arange(sizes.max()) < sizes[:, None]  # [D, K]
    self.size = self._exists.size

  def distribution(self, hidden: Hidden, mask: jax.Array | None) -> Categorical:
    return self.masked(output_layer(hidden, self.size, _OUTPUT_GAIN), mask)

  def masked(self, logits: jax.Array, mask: jax.Array | None) -> Categorical:
    """`logits`: [B, D * K]. `mask`: [B, number of choices of all dimensions]."""
    logits = logits.reshape(-1, *self._exists.shape)
    if mask is None:
      return Categorical(jnp.where(self._exists, logits, IMPOSSIBLE))
    if mask.shape[-1] != self._exists.sum():
      raise UsageError(
        f"The observation's {ACTION_MASK!r} has {mask.shape[-1]} flags, but the "
        f'actions have {self._exists.sum()} choices.'
      )
    allowed = allowed_choices(self._exists, mask)
    return Categorical(jnp.where(allowed, logits, IMPOSSIBLE))

  def draw_noise(self, key: Key, batch_shape: tuple[int, ...]) -> jax.Array:
    return jax.random.gumbel(key, (*batch_shape, *self._exists.shape))

  def to_action(self, raw_action: jax.Array) -> jax.Array:
    action = (raw_action + self._low).astype(jnp.int32)
    return action.reshape(raw_action.shape[:-1] + self._spec.shape)

  def to_raw_actions(self, actions: jax.Array) -> jax.Array:
    return (actions.reshape(len(actions), -1) - self._low).astype(jnp.int32)

  def as_input(self, raw_actions: jax.Array) -> jax.Array:
    one_hot = jax.nn.one_hot(raw_actions, self._exists.shape[1])
    return one_hot.reshape(len(raw_actions), -1)


class GaussianHead:
  """For continuous actions. Raw -1 and 1 are the bounds, where both are finite."""

  def __init__(self, spec: specs.Array, initial_log_std: float, bounded_mean: bool):
    self._spec = spec
    self._initial_log_std = initial_log_std
    self._low, self._high = flat_bounds(spec)
    has_low, has_high = np.abs(self._low) < _UNBOUNDED, np.abs(self._high) < _UNBOUNDED
    low = np.where(has_low, self._low, np.where(has_high, self._high - 2.0, -1.0))
    high = np.where(has_high, self._high, low + 2.0)
    self._centre, self._radius = (high + low) / 2, (high - low) / 2
    self.is_bounded = has_low & has_high
    self._has_bounded_mean = self.is_bounded & bounded_mean

  def distribution(self, hidden: Hidden, mask: jax.Array | None) -> Distribution:
    if mask is not None:
      raise UsageError(f'An {ACTION_MASK!r} needs discrete actions.')
    return self._distribution(hidden)

  def _distribution(self, hidden: Hidden) -> Distribution:
    return self.around(output_layer(hidden, len(self._low), _OUTPUT_GAIN))

  def around(self, mean: jax.Array) -> Gaussian:
    """`mean`: the output layer's, [B, D]."""
    start = hk.initializers.Constant(self._initial_log_std)
    log_std = hk.get_parameter('log_std', (1, len(self._low)), init=start)
    if not self._has_bounded_mean.any():
      return Gaussian(mean, log_std)
    mean = jnp.where(self._has_bounded_mean, jnp.tanh(mean), mean)
    return Gaussian(mean, jnp.clip(log_std, *_LOG_STD_RANGE))

  def draw_noise(self, key: Key, batch_shape: tuple[int, ...]) -> jax.Array:
    return jax.random.normal(key, (*batch_shape, len(self._low)))

  def to_action(self, raw_action: jax.Array) -> jax.Array:
    action = jnp.clip(self._centre + self._radius * raw_action, self._low, self._high)
    return action.astype(jnp.float32).reshape(raw_action.shape[:-1] + self._spec.shape)

  def to_raw_actions(self, actions: jax.Array) -> jax.Array:
    radius = np.where(self._radius > 0, self._radius, 1)
    raw_actions = (actions.reshape(len(actions), -1) - self._centre) / radius
    return raw_actions.astype(jnp.float32)

  def as_input(self, raw_actions: jax.Array) -> jax.Array:
    return raw_actions


class SquashedHead(GaussianHead):
  """The tanh of a Gaussian whose std, too, depends on the observation."""

  def _distribution(self, hidden: Hidden) -> Distribution:
    both = output_layer(hidden, 2 * len(self._low), _OUTPUT_GAIN)
    mean, log_std = jnp.split(both, 2, axis=1)
    log_std = jnp.clip(log_std + self._initial_log_std, *_LOG_STD_RANGE)
    return SquashedGaussian(Gaussian(mean, log_std))


class MixedHead:
  """For a nest of choices and real numbers. A raw action has the choices first."""

  def __init__(self, spec: specs.Array, initial_log_std: float, bounded_mean: bool):
    is_choice, (low, high) = are_choices(spec), flat_bounds(spec)

    def part(which: np.ndarray, dtype: type) -> specs.BoundedArray:
      return specs.BoundedArray((which.sum(),), dtype, low[which], high[which])

    self._choices = CategoricalHead(part(is_choice, np.int32))
    self._reals = GaussianHead(part(~is_choice, float), initial_log_std, bounded_mean)
    self._num_choices, self._num_reals = int(is_choice.sum()), int((~is_choice).sum())
    self._order = np.argsort(~is_choice, stable=True)  # Of a raw action's elements.

  def distribution(self, hidden: Hidden, mask: jax.Array | None) -> Mixed:
    both = output_layer(hidden, self._choices.size + self._num_reals, _OUTPUT_GAIN)
    logits, mean = jnp.split(both, [self._choices.size], axis=1)
    return Mixed(self._choices.masked(logits, mask), self._reals.around(mean))

  def draw_noise(self, key: Key, batch_shape: tuple[int, ...]) -> Tree:
    first, second = jax.random.split(key)
    gumbel = self._choices.draw_noise(first, batch_shape)
    return gumbel, self._reals.draw_noise(second, batch_shape)

  def to_action(self, raw_action: jax.Array) -> jax.Array:
    choices, reals = self._apart(raw_action)
    both = self._choices.to_action(choices), self._reals.to_action(reals)
    return _together(both)[..., np.argsort(self._order)]

  def to_raw_actions(self, actions: jax.Array) -> jax.Array:
    choices, reals = self._apart(actions[:, self._order])
    both = self._choices.to_raw_actions(choices), self._reals.to_raw_actions(reals)
    return _together(both)

  def as_input(self, raw_actions: jax.Array) -> jax.Array:
    choices, reals = self._apart(raw_actions)
    return _together((self._choices.as_input(choices), reals))

  def _apart(self, values: jax.Array) -> tuple[jax.Array, jax.Array]:
    choices, reals = jnp.split(values, [self._num_choices], axis=-1)
    return choices.astype(jnp.int32), reals


def _together(both: tuple[jax.Array, jax.Array]) -> jax.Array:
  return jnp.concatenate(both, axis=-1, dtype=jnp.float32)


Head = CategoricalHead | GaussianHead | MixedHead


def require_bounded_real_actions(
  spec: specs.Array, who: str, instead: str = 'gin/iql.gin and gin/bc.gin take both'
) -> None:
  refuse_mixed(spec, who)
  if spec.dtype.kind != 'f':
    raise UsageError(
      f'{who} needs real-valued actions, and these are discrete. {instead}.'
    )
  if not (np.abs(flat_bounds(spec)) < _UNBOUNDED).all():
    raise UsageError(f'{who} needs actions with finite bounds, and these are {spec}.')


def make_head(
  spec: specs.BoundedArray, kind: HeadKind, initial_log_std: float, bounded_mean: bool
) -> Head:
  if isinstance(spec, specs.Array) and is_mixed(spec):
    if kind != 'plain':
      family = 'SAC' if kind == 'squashed' else 'DQN'
      refuse_mixed(spec, f"{family}'s PolicyNetwork.head = {kind!r}")
    return MixedHead(spec, initial_log_std, bounded_mean)
  if isinstance(spec, specs.Array) and np.issubdtype(spec.dtype, np.floating):
    if kind == 'dueling':
      raise UsageError(
        "PolicyNetwork.head = 'dueling' needs discrete actions, and these are real. "
        'gin/sac.gin takes those.'
      )
    make = SquashedHead if kind == 'squashed' else GaussianHead
    head = make(spec, initial_log_std, bounded_mean)
    if kind == 'squashed' and not head.is_bounded.all():
      raise UsageError(
        "PolicyNetwork.head = 'squashed' needs actions with finite bounds, and these "
        f'are {spec}.'
      )
    return head
  if isinstance(spec, specs.BoundedArray) and np.issubdtype(spec.dtype, np.integer):
    if kind == 'squashed':
      raise UsageError(
        "PolicyNetwork.head = 'squashed' needs real actions, and these are discrete. "
        'gin/dqn.gin takes those.'
      )
    return CategoricalHead(spec)
  raise UsageError(
    f'Actions must be one array, of floats or of bounded integers, but are {spec}. '
    "`make_environment` makes one of a pure environment's nest."
  )
