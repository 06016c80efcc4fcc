"""The usual source: an environment, an actor and an adder."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from acmelike.components import Count, component
from acmelike.core import (
  Actor,
  Adder,
  Environment,
  EpisodeTotals,
  HostEnvironment,
  Items,
  Key,
  Mean,
  Metrics,
  Step,
  Total,
  Tree,
  cost_tally,
  costs,
  failure,
  inline,
  zeros_like_spec,
)
from acmelike.core.protocols import add
from acmelike.core.restarts import Restarts, restarts_of
from acmelike.core.traits import EnvironmentTraits
from acmelike.core.trees import merge_leading_axes
from acmelike.errors import UsageError
from acmelike.sources.rollout.rollouts import Rollout, RolloutState, make_rollout

_ADDING = 2**31 - 1  # Folded into the rollout's key, which splits into far fewer.


class _State(NamedTuple):
  rollout: RolloutState
  adders: Tree  # One for each environment.


@component
class EnvironmentSource:
  """Rolls out `num_envs` parallel environments for one period of the adder.

  Attributes:
    limits: on costs, to report its episodes against. A builder supplies them.
  """

  row_count_field = 'num_envs'

  environment: Environment | HostEnvironment
  actor: Actor
  adder: Adder
  num_envs: Count = 1
  limits: costs.Limits | None = None

  def __post_init__(self) -> None:
    steps = EnvironmentTraits.of(self.environment).episode_steps
    if steps and steps % self.adder.period:
      raise UsageError(
        f'An update comes every {self.adder.period:,} steps, which does not divide an '
        f'episode of {steps:,}. Change Trials.steps or SequenceAdder.sequence_length.'
      )

  @property
  def on_host(self) -> bool:
    return isinstance(self.environment, HostEnvironment)

  @property
  def restarts(self) -> Restarts:
    return restarts_of(self.environment)

  @property
  def steps_per_call(self) -> int:
    return self.num_envs * self.adder.period

  @functools.cached_property
  def _rollout(self) -> Rollout:
    return make_rollout(self.environment, self.actor, self.num_envs, explore=True)

  def init(self, key: Key, params: Tree) -> _State:
    return _State(self._rollout.init(key), self._new_adders(params))

  def produce(
    self, state: _State, params: Tree, key: Key
  ) -> tuple[_State, Items, Metrics]:
    if self.on_host:
      return inline.call(self._produce, state, params, key)
    return self._produce(state, params, key)

  def _produce(
    self, state: _State, params: Tree, key: Key
  ) -> tuple[_State, Items, Metrics]:
    rollout, steps = self._rollout.collect(
      state.rollout, params, key, self.adder.period
    )
    adders, items, metrics = self._compiled_add(
      state.adders, steps.to_learn, steps.raw.episode, key
    )
    return _State(rollout, adders), items, metrics

  def output_spec(self, params: Tree) -> tuple[Items, Metrics]:
    step_spec = self._rollout.step_spec(params)

    def add_blank_steps() -> tuple[Items, Metrics]:
      steps = zeros_like_spec(step_spec, (self.adder.period, self.num_envs))
      adders, key = self._new_adders(params), jax.random.key(0)
      return self._compiled_add(adders, steps, steps.episode, key)[1:]

    return jax.eval_shape(add_blank_steps)

  def close(self) -> None:
    self._rollout.close()

  def _new_adders(self, params: Tree) -> Tree:
    step_spec = self._rollout.step_spec(params)
    return jax.vmap(lambda: self.adder.init(step_spec), axis_size=self.num_envs)()

  @functools.cached_property
  def _compiled_add(self) -> Callable[..., tuple[Tree, Items, Metrics]]:
    return jax.jit(self._add)

  def _add(
    self, adders: Tree, steps: Step, raw: EpisodeTotals, key: Key
  ) -> tuple[Tree, Items, Metrics]:
    """`steps`, and their totals of `raw` rewards: [T, num_envs, ...]."""
    keys = jax.random.split(jax.random.fold_in(key, _ADDING), self.num_envs)
    adders, items = jax.vmap(functools.partial(add, self.adder), (0, 1, 0))(
      adders, steps, keys
    )

    ends = steps.completes()

    def over_episodes(totals: jax.Array) -> Mean:
      return Mean(jnp.sum(totals, where=ends), ends.sum())

    metrics = {
      'return': over_episodes(raw.reward),
      'length': over_episodes(steps.episode.length),
      'episodes': Total(ends.sum()),
    }
    for name, totals in (steps.episode.logged or {}).items():
      metrics[f'train/info/{name}'] = over_episodes(totals)
    if self.environment.cost_spec() is not None:
      paid = costs.by_suffix(steps.cost)
      for suffix, totals in costs.by_suffix(steps.episode.cost).items():
        prefix = 'train/' * bool(suffix)  # The loop adds it to names without a slash.
        metrics[f'{prefix}cost{suffix}'] = over_episodes(totals)
        metrics[f'{prefix}squared_cost{suffix}'] = over_episodes(totals**2)
        metrics[f'{prefix}total_cost{suffix}'] = Total(paid[suffix].sum())
    if words := EnvironmentTraits.of(self.environment).nan_reward_means:
      metrics |= failure(words, jnp.isnan(steps.reward).any())
    if self.limits:
      metrics |= cost_tally.metrics_of(steps, self.limits)
    return adders, merge_leading_axes(items), metrics
