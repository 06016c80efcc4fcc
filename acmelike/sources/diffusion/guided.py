"""Policy-Guided Diffusion (Jackson et al. 2024, arXiv 2404.06356)."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from acmelike.components import Count, component
from acmelike.core import (
  Adder,
  Items,
  Key,
  Mean,
  Metrics,
  Step,
  Total,
  Tree,
  failure,
  zeros_like_spec,
)
from acmelike.core.protocols import add
from acmelike.core.trees import merge_leading_axes, take
from acmelike.maths import HeunSampler
from acmelike.networks import PolicyNetwork, PolicyParams, TrajectoryModel
from acmelike.networks.trajectory_model import ModelParams
from acmelike.sources.diffusion.guidance import Guidance

_KEPT_WINDOWS = 32


@component
class WindowGenerator:
  """Samples a model's windows, as one compiled program.

  Attributes:
    sampler: takes noise to windows.
    guidance: steers them, where there is a policy.
    chunk_size: the windows sampled at once, which bounds the memory.
  """

  sampler: HeunSampler = dataclasses.field(default_factory=HeunSampler)
  guidance: Guidance = dataclasses.field(default_factory=Guidance)
  chunk_size: Count = 128

  def generate(
    self,
    model: TrajectoryModel,
    params: ModelParams,
    key: Key,
    count: int,
    direction: Callable[[jax.Array], jax.Array] | None = None,
  ) -> jax.Array:
    """Windows [count, L, C]. `direction` is as `Guidance.direction`, given windows."""
    denoise, guidance = model.denoiser(params.weights), self.guidance

    def guide(x: jax.Array, sigma: jax.Array, number: jax.Array) -> jax.Array:
      assert direction
      at = denoise(x, sigma[None]) if guidance.at_denoised else x
      return x + guidance.weight(sigma, number, self.sampler.steps) * direction(at)

    chunks = -(-count // self.chunk_size)
    shape = -(-count // chunks), *model.window_shape
    is_guided = direction and guidance.strength
    windows = jax.lax.map(
      lambda key: self.sampler.sample(
        denoise, key, shape, guide if is_guided else None
      ),
      jax.random.split(key, chunks),
    )
    return merge_leading_axes(windows)[:count]


class _State(NamedTuple):
  model: ModelParams
  is_guided: jax.Array  # Not at first, when the policy knows nothing.
  latest: Step  # A few of the latest windows, decoded.


@component
class GuidedSource:
  """Generates steps from a model of the data, steered toward the current policy.

  Attributes:
    model: its parameters come by `with_model`.
    policy: the network of the parameters that `produce` is given.
    adder: is given each window as an episode.
    num_windows: in one generation.
    every: the iterations from one generation to the next.
    generator: samples the windows.
  """

  steps_per_call = 0

  model: TrajectoryModel
  policy: PolicyNetwork
  adder: Adder
  num_windows: Count = 2048
  every: Count = 2000
  generator: WindowGenerator = dataclasses.field(default_factory=WindowGenerator)

  def init(self, key: Key, params: Tree) -> _State:
    model = zeros_like_spec(jax.eval_shape(self.model.init, key))
    kept = min(_KEPT_WINDOWS, self.num_windows)
    latest = self.model.decode(model, jnp.zeros((kept, *self.model.window_shape)))
    return _State(model, jnp.bool(False), jax.tree.map(jnp.zeros_like, latest))

  def with_model(self, state: _State, params: ModelParams) -> _State:
    return state._replace(model=params)

  def synthetic_steps(self, state: _State) -> Step:
    return merge_leading_axes(state.latest)

  def output_spec(self, params: Tree) -> tuple[Items, Metrics]:
    def produce(params: Tree, key: Key) -> Any:
      state = self.init(key, params)
      windows = jnp.zeros((self.num_windows, *self.model.window_shape))
      return self._to_items(state, params, windows, key)[1:]

    return jax.eval_shape(produce, params, jax.random.key(0))

  def produce(
    self, state: _State, params: PolicyParams, key: Key
  ) -> tuple[_State, Items, Metrics]:
    def direction(windows: jax.Array) -> jax.Array:
      return state.is_guided * self.generator.guidance.direction(
        self.model, state.model, self.policy, params, windows
      )

    windows = self.generator.generate(
      self.model, state.model, key, self.num_windows, direction
    )
    return self._to_items(state, params, windows, jax.random.fold_in(key, 2**31 - 1))

  def _to_items(
    self, state: _State, params: PolicyParams, windows: jax.Array, key: Key
  ) -> tuple[_State, Items, Metrics]:
    steps = self.model.decode(state.model, windows)
    is_real = steps.episode.length > 0
    likelihoods = self.generator.guidance.log_likelihoods(
      self.policy, params, steps.observation, steps.action
    )
    metrics = {
      'generations': Total(1),
      'log_likelihood': Mean(jnp.sum(likelihoods, where=is_real), is_real.sum()),
      'reward': Mean(steps.reward.sum(), is_real.sum()),
      'terminal_share': Mean(jnp.sum(is_real & (steps.discount == 0)), is_real.sum()),
      **failure(
        'The trajectory model generated data that is not finite. Lower '
        'Guidance.strength, or train the model at a lower learning rate.',
        when=~jnp.isfinite(windows).all(),
      ),
    }
    latest = jax.tree.map(lambda x: x[:_KEPT_WINDOWS], steps)
    state = state._replace(is_guided=jnp.bool(True), latest=latest)
    return state, self._add(merge_leading_axes(steps), key), metrics

  def _add(self, stream: Step, key: Key) -> Items:
    """A window of padding at the end brings out what the adder still holds."""
    length = self.model.length
    extra = length + -(len(stream.reward) + length) % self.adder.period
    step_spec = take(stream, 0)
    padding = zeros_like_spec(step_spec, (extra,))
    stream = jax.tree.map(lambda *x: jnp.concatenate(x), stream, padding)
    return add(self.adder, self.adder.init(step_spec), stream, key)[1]
