"""What an agent's prediction y has come to mean: a figure of it beside true values."""

import pathlib
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from matplotlib.figure import Figure

from acmelike.experiment.settings import configured_experiment
from acmelike.learners import LearnedRule
from acmelike.runs.configuration import configured
from acmelike.sources.rollout.rollouts import PureRollout

_DISCOUNT = 0.99
_LEVELS, _EPISODES = 32, 64
_LENGTH = 25
_VISITS = {'chains': 1, 'grids': 16}  # That tell a state's value. A chain has no noise.


def _predictions_and_values(
  rules: Sequence[LearnedRule], *bindings: str
) -> list[tuple[np.ndarray, ...]]:
  """Of each rule's agents at their lives' end, on each level [levels, states, ...]:

  the prediction; the policy's mean discounted return from there; and the visits.
  """
  with configured(['gin/lpg.gin'], bindings):
    lifetimes = configured_experiment().phase.build().loop.source.lifetimes
    steps = 2 * lifetimes.family.max_episode_steps

    def on_level(weights: Any, keys: Any) -> Any:
      task = lifetimes.draw_task(keys[0])
      agent = lifetimes.last_state(weights, task, keys[1])
      environment = lifetimes.family.at_level(task.level)
      rollout = PureRollout(environment, lifetimes.actor, _EPISODES, explore=True)
      _, seen = rollout.unroll(rollout.init(keys[2]), agent.policy, keys[3], steps)

      def back(later: jax.Array, step: Any) -> Any:
        total = step.reward / agent.return_scale.unit + _DISCOUNT * ~step.last * later
        return total, total

      returns = jax.lax.scan(back, jnp.zeros(_EPISODES), seen, reverse=True)[1]
      whole = slice(0, steps // 2)  # Their episodes have ended.
      flat = jax.tree.map(lambda x: x[whole].ravel(), seen.observation)
      table = lifetimes.agent.policy.features(agent.policy, flat).table_rows
      visits = jnp.bincount(table.rows, length=table.count)
      sums = jnp.bincount(table.rows, returns[whole].ravel(), length=table.count)
      (logits,) = jax.tree.leaves(agent.prediction)
      return jax.nn.softmax(logits), sums / jnp.maximum(visits, 1), visits

    keys = jax.random.split(jax.random.key(1000), (_LEVELS, 4))
    on_all = jax.jit(jax.vmap(on_level, (None, 0)))
    return [jax.device_get(on_all(rule.weights, keys)) for rule in rules]


def _inputs(y: np.ndarray) -> np.ndarray:
  return np.concatenate([np.log(y), np.ones_like(y[..., :1])], axis=-1)


def _read_out(y: np.ndarray, values: np.ndarray, is_common: np.ndarray) -> Any:
  """A linear map of log y, fitted on half of the levels: its values on the others."""
  is_fitted = np.arange(len(y))[:, None] < len(y) // 2
  fitted, shown = is_common & is_fitted, is_common & ~is_fitted
  weights = np.linalg.lstsq(_inputs(y[fitted]), values[fitted], rcond=1e-3)[0]
  return values[shown], _inputs(y[shown]) @ weights


def draw(rules: Sequence[LearnedRule], path: pathlib.Path) -> dict[str, list[float]]:
  """Draws the first rule's. Returns each rule's R squared, on held-out levels."""
  lengths = f"make_environment.kwargs={{'lengths': {_LENGTH, _LENGTH}}}"
  # A low rate keeps the agents trying both first actions.
  slow = 'policy/Optimizer.learning_rate=2', 'LIFETIME=100'
  found = {
    'chains': _predictions_and_values(rules, "ENV='chain:short'", lengths, *slow),
    'grids': _predictions_and_values(rules, "ENV='grid:tiny'"),
  }
  figure = Figure(figsize=(12, 3.6), layout='constrained')
  along, *scatters = figure.subplots(1, 3)
  y, values, _ = (x[0] for x in found['chains'][0])
  for first in (1, 2):
    states = np.arange(first, 2 * _LENGTH - 1, 2)
    is_good = values[states].mean() > 0
    lines = along.plot(
      1 + np.arange(len(states)), y[states], color='C2' if is_good else 'C3', lw=1
    )
    lines[0].set_label(f'after the {"right" if is_good else "wrong"} first action')
  along.set(title='The 8 elements of y along a chain', xlabel='step', ylabel='y')
  along.legend(frameon=False)
  explained = {}
  for axes, (name, each) in zip(scatters, found.items(), strict=True):
    pairs = [_read_out(y, v, visits >= _VISITS[name]) for y, v, visits in each]
    explained[name] = [
      round(float(1 - np.mean((true - read) ** 2) / true.var()), 2)
      for true, read in pairs
    ]
    axes.scatter(*pairs[0], s=8, alpha=0.5)
    axes.axline((0, 0), slope=1, color='grey', lw=1)
    title = f'States of held-out {name}: R² = {explained[name][0]}'
    axes.set(title=title, xlabel='true value', ylabel='a linear read-out of log y')
  figure.savefig(path, dpi=80)
  return explained
