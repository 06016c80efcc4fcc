"""Trains a trajectory model as Karras et al. 2022 do (arXiv 2206.00364)."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from acmelike.components import Count, Fraction, NonNegative, component
from acmelike.core import Key, Metrics, Sample, Step, Tree, across
from acmelike.errors import UsageError
from acmelike.maths import Optimizer, edm
from acmelike.networks import TrajectoryModel
from acmelike.networks.trajectory_model import ModelParams

_MAX_WINDOWS = 16_384  # For the statistics. They are spread evenly over the data.


class _State(NamedTuple):
  weights: Tree
  average: ModelParams
  optimizer: Tree
  updates: jax.Array


@component
class DenoisingLearner:
  """Teaches a model to recover windows from noise of every level.

  Attributes:
    model: the network, and the shape of a window.
    dataset: the training windows, whose statistics standardise each channel.
    log_sigma_mean: with `log_sigma_std`, the normal distribution of log noise levels.
    average_rate: the step size of the exponential moving average (EMA) of the weights,
      which sampling and validation use.
    average_every: the updates between steps of the EMA.
  """

  model: TrajectoryModel
  num_updates: Count
  dataset: Tree = dataclasses.field(default=None, repr=False)
  log_sigma_mean: float = -1.2
  log_sigma_std: NonNegative = 1.2
  average_rate: Fraction = 0.005
  average_every: Count = 1
  optimizer: Optimizer = dataclasses.field(default_factory=Optimizer)
  _statistics: dict[str, Any] = dataclasses.field(init=False, repr=False)

  def __post_init__(self) -> None:
    object.__setattr__(self, '_statistics', self._measure() if self.dataset else {})

  def _measure(self) -> dict[str, jax.Array]:
    windows, length = self.dataset, self.model.length
    if not isinstance(windows, Step) or windows.reward.shape[1] != length:
      raise UsageError(
        f'A DenoisingLearner needs windows of {length} steps. Bind Phase.adder = '
        '@episode_windows.'
      )
    stride = -(-len(windows.reward) // _MAX_WINDOWS)
    subsample = jax.tree.map(lambda x: np.asarray(x)[::stride], windows)
    channels = np.asarray(jax.jit(self.model.channels)(subsample), np.float64)
    mean, std = channels.mean(axis=(0, 1)), channels.std(axis=(0, 1))
    # Terminals may be too rare for a sample to hold one.
    mean[-1] = np.mean(np.asarray(windows.discount) == 0)
    std[-1] = np.sqrt(mean[-1] * (1 - mean[-1]))
    std = np.where(std > 1e-6 * np.abs(mean), std, 0)
    return {'mean': jnp.asarray(mean, float), 'std': jnp.asarray(std, float)}

  def init(self, key: Key) -> _State:
    params = self.model.init(key)._replace(**self._statistics)
    optimizer = self.optimizer.init(params.weights)
    return _State(params.weights, params, optimizer, jnp.int32(0))

  def params(self, state: _State) -> ModelParams:
    return state.average

  def learning_rate_at(self, updates: int) -> float:
    return self.optimizer.rate_at(updates / self.num_updates)

  def step(
    self, state: _State, sample: Sample[Step], key: Key
  ) -> tuple[_State, Metrics, None]:
    windows = self.model.encode(state.average, sample.data)
    loss, gradient = jax.value_and_grad(self._loss)(state.weights, windows, key)
    weights, optimizer = self.optimizer.step(
      state.weights, state.optimizer, gradient, state.updates / self.num_updates
    )
    updates = state.updates + 1
    rate = self.average_rate * (updates % self.average_every == 0)
    average = optax.incremental_update(weights, state.average.weights, rate)
    state = _State(weights, state.average._replace(weights=average), optimizer, updates)
    return state, {'diffusion_loss': loss}, None

  def losses(self, state: _State, items: Step, key: Key) -> Metrics:
    windows = self.model.encode(state.average, items)
    return {'diffusion_loss': self._loss(state.average.weights, windows, key)}

  def _loss(self, weights: Tree, windows: jax.Array, key: Key) -> jax.Array:
    def normal(key: Key, shape: tuple[int, ...]) -> jax.Array:
      return across.noise(lambda n: jax.random.normal(key, (*n, *shape)), len(windows))

    level_key, noise_key = jax.random.split(key)
    sigma = jnp.exp(self.log_sigma_mean + self.log_sigma_std * normal(level_key, ()))
    noise = normal(noise_key, windows.shape[1:])
    return edm.loss(self.model.denoiser(weights), windows, sigma, noise)
