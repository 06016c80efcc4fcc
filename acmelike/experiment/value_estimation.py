"""What a policy is worth, from logged episodes alone. See docs/fitted-q.md."""

import math
import warnings
from collections.abc import Callable

import jax
import numpy as np

from acmelike import interrupts
from acmelike.components import Count, Fraction, component
from acmelike.core import Actor, Key, Tree
from acmelike.core.compiling import compiler_options
from acmelike.datasets import Episodes
from acmelike.errors import DivergenceError, UsageError
from acmelike.experiment import coverage, evaluation
from acmelike.experiment.logged_steps import LoggedSteps
from acmelike.experiment.offline import OfflineData
from acmelike.experiment.progress import say
from acmelike.learners.fitted_q import Backup, FittedQLearner
from acmelike.loop import Loop
from acmelike.replay import DatasetTable

_POLICY, _BEHAVIOUR = 0, 1
_BEHAVIOUR_MEMBERS = 3  # Fewer will do: they only continue the logged returns.
_BATCH_SIZE = 256
_CHUNK_UPDATES = 250
_FEWEST_BLOCKS = 10
_MOST_STARTS = 2048
_VALUE_SCALE = 0.2  # Of the horizon times the spread of one step's signal.

_Values = Callable[[np.ndarray, np.ndarray], np.ndarray]


@component
class FittedQEvaluator:
  """Estimates a policy's discounted return where there is no environment to try it.

  Attributes:
    discount: of the values, whatever the agent's own is.
    updates: of the fit. A longer horizon or a harder task needs more.
    ensemble_size: the fits to the policy, each on its own bootstrap of the data.
    width: of each one's two hidden layers.
    max_transitions: a random sample of this size stands for more.
    max_share_outside_data: warn if the policy leaves the data in more of the states.
  """

  discount: Fraction = 0.99
  updates: Count = 8000
  ensemble_size: Count = 5
  width: Count = 64
  max_transitions: Count = 200_000
  max_share_outside_data: Fraction = 0.1

  def __post_init__(self) -> None:
    if self.discount == 1:
      raise UsageError('FittedQEvaluator.discount must be below 1.')
    if self.ensemble_size < 2:
      raise UsageError(
        'FittedQEvaluator.ensemble_size must be at least 2, to give an interval.'
      )

  def estimate(
    self, data: OfflineData, actor: Actor, params: Tree, key: Key, sample_actions: bool
  ) -> dict[str, float]:
    """The 'eval/...' values of a row. What fails is left out, with a warning.

    Args:
      data: all its episodes count, with their raw rewards.
      actor: one without memory.
      params: the actor's.
      key: one key always gives one result.
      sample_actions: evaluate the actions that the policy draws, not its mode.
    """
    results = {'discount': self.discount}
    if jax.tree.leaves(actor.initial_memory()):
      _warn('There is no estimate of the value: that needs an actor without memory.')
    else:
      rng = np.random.default_rng(np.asarray(jax.random.key_data(key)))
      log = LoggedSteps(data, actor, params, sample_actions, self.max_transitions, rng)
      results['share_outside_data'] = self._check_coverage(log)
      try:
        results |= self._values(log, rng)
      except DivergenceError:
        _warn('There is no estimate of the value: fitted Q evaluation diverged.')
    return evaluation.as_row(results)

  def _check_coverage(self, log: LoggedSteps) -> float:
    logged = log.episodes.actions[log.steps]
    share = coverage.share_outside_data(log.states, logged, log.proposed)
    if share > self.max_share_outside_data:
      _warn(
        f"The policy's actions leave the data: in {share:.0%} of the logged states it "
        'does something that the log never tried in similar ones. The data cannot show '
        'what follows, so its estimated value may be far off, interval and all.'
      )
    return share

  def _values(self, log: LoggedSteps, rng: np.random.Generator) -> dict[str, float]:
    if not np.isfinite(log.proposed).all():
      raise DivergenceError
    blocks = _blocks(log.episodes, 1 / (1 - self.discount))
    q, possible = self._fit(log, blocks, rng)
    starts = rng.choice(blocks, min(len(blocks), _MOST_STARTS), replace=False)

    # Several times each, for a policy that draws its actions.
    states, actions = log.visit(np.resize(starts, _MOST_STARTS))
    policy = q(states, log.action_inputs(actions))[: self.ensemble_size]
    repeats = _MOST_STARTS // len(starts)
    policy = policy[:, : repeats * len(starts)]
    policy = policy.reshape(len(policy), repeats, len(starts), -1).mean(axis=1)

    logged, ends, factors = _logged_returns(log, starts, self.discount)
    ends = np.resize(ends, _MOST_STARTS)  # The same shape, so the same program.
    rest = q(log.visit(ends)[0], log.action_inputs(log.episodes.actions[ends]))
    behaviour = logged + factors[:, None] * rest[self.ensemble_size :, : len(starts)]

    results: dict[str, float] = {'start_states': len(starts)}
    for who, values in {'policy': policy, 'logged': behaviour}.items():
      signals = np.moveaxis(values, 2, 0)
      for what, x, bounds in zip(('value', 'cost'), signals, possible.T, strict=False):
        # The median, since now and then one fit goes far astray.
        name, middle = f'{who}_{what}', float(np.median(x.mean(axis=1)))
        margin = _margin(x)
        # The sample's extremes may miss a rare reward that a logged return holds.
        low = max(middle - margin, min(float(bounds[0]), middle))
        high = min(middle + margin, max(float(bounds[1]), middle))
        results |= {name: middle, f'{name}_low': low, f'{name}_high': high}
    if not all(map(math.isfinite, results.values())):
      raise DivergenceError
    return results

  def _fit(
    self, log: LoggedSteps, blocks: np.ndarray, rng: np.random.Generator
  ) -> tuple[_Values, np.ndarray]:
    """Returns Q, and the lowest and highest values that can be, [2, C].

    Q goes from states [B, S] and actions [B, A] to raw values [M, B, C].
    """
    items = self._backups(log, blocks, rng)
    # Q = offset + scale * network, so the fit starts from the best constant value.
    signals, leak = items.signals, 1 - items.discount[:, None]
    offset = signals.mean(axis=0) / leak.mean()
    centred = signals - leak * offset
    scale = _VALUE_SCALE * centred.std(axis=0) / (1 - self.discount)
    scale = np.maximum(scale, 1e-6 * np.abs(offset) + 1e-30)
    # A value is a weighted mean of these: a step repeated for ever, or a final one.
    extremes = signals / leak
    possible = np.stack([extremes.min(axis=0), extremes.max(axis=0)])
    items = jax.tree.map(
      lambda x: np.asarray(x, np.float32), items._replace(signals=centred / scale)
    )
    learner = FittedQLearner(
      example=jax.tree.map(lambda x: x[0], items),
      policies=[_POLICY] * self.ensemble_size + [_BEHAVIOUR] * _BEHAVIOUR_MEMBERS,
      bounds=(possible - offset) / scale,
      width=self.width,
      num_updates=self.updates,
    )
    loop = Loop(None, DatasetTable(dataset=items, batch_size=_BATCH_SIZE), learner)
    state = loop.init(jax.random.key(rng.integers(2**31)))
    for done in range(0, self.updates, _CHUNK_UPDATES):
      interrupts.raise_if_stop_requested()
      state = loop.run(state, min(_CHUNK_UPDATES, self.updates - done))
    params = loop.params(state)
    values = jax.jit(learner.values, compiler_options=compiler_options(runs_once=True))
    return lambda *x: offset + scale * np.asarray(values(params, *x)), possible

  def _backups(
    self, log: LoggedSteps, blocks: np.ndarray, rng: np.random.Generator
  ) -> Backup:
    """The sampled steps, with raw signals."""
    episodes, steps = log.episodes, log.steps
    episode = log.episode_of(steps)
    is_last = steps + 1 == episodes.starts[episode] + episodes.lengths[episode]
    terminal = is_last & log.terminated[episode]
    next_states, proposed = log.visit(steps, after=True)
    next_actions = proposed, episodes.actions[steps + ~is_last]
    block = np.searchsorted(blocks, steps, side='right')
    seen, block = np.unique(block, return_inverse=True)
    weights = [
      _bootstrap(len(seen), members, rng)[block]
      for members in (self.ensemble_size, _BEHAVIOUR_MEMBERS)
    ]
    actions = log.action_inputs(episodes.actions[steps])
    weights[_POLICY] *= _relevance(actions, log.action_inputs(log.proposed))[:, None]
    weights[_BEHAVIOUR][is_last & ~terminal] = 0  # Its next action is not logged.
    return Backup(
      state=log.states,
      action=actions,
      signals=_signals(episodes, steps),
      discount=self.discount * ~terminal,
      next_state=next_states,
      next_actions=np.stack([log.action_inputs(x) for x in next_actions], axis=1),
      weights=np.concatenate(weights, axis=1),
    )


def _blocks(episodes: Episodes, horizon: float) -> np.ndarray:
  """The first step of each nearly independent stretch: of each episode, if many."""
  if len(episodes.lengths) >= _FEWEST_BLOCKS:
    return episodes.starts
  say('There are few episodes, so values are averaged over states all along them.')
  length = max(min(round(2 * horizon), len(episodes.rewards) // _FEWEST_BLOCKS), 1)
  spans = zip(episodes.starts, episodes.starts + episodes.lengths, strict=True)
  return np.concatenate([np.arange(begin, end, length) for begin, end in spans])


def _bootstrap(blocks: int, members: int, rng: np.random.Generator) -> np.ndarray:
  """Bayesian bootstrap weights [blocks, members], whose mean for each block is 1."""
  return members * rng.dirichlet(np.ones(members), blocks)


def _relevance(logged: np.ndarray, proposed: np.ndarray) -> np.ndarray:
  """Weights [N] that spend a network on actions [N, A] like the policy's.

  They do not depend on what followed, so an exact fit is the same with them.
  """
  distances = np.mean((logged - proposed) ** 2, axis=1)
  weights = (1 + distances / (np.quantile(distances, 0.25) + 0.1)) ** -2
  return weights / weights.mean()


def _signals(episodes: Episodes, steps: np.ndarray) -> np.ndarray:
  columns = [x[steps] for x in (episodes.rewards, episodes.costs) if x is not None]
  return np.stack(columns, axis=1)


def _logged_returns(
  log: LoggedSteps, starts: np.ndarray, discount: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
  """The discounted sums [N, C] that follow these steps, as far as the log goes.

  Also the steps [N] at which a fitted value must take over, and its factors [N].
  """
  episodes, episode = log.episodes, log.episode_of(starts)
  last = episodes.starts[episode] + episodes.lengths[episode] - 1
  ends = np.minimum(last, starts + math.ceil(10 / (1 - discount)))
  terminal = (ends == last) & log.terminated[episode]
  sums = [
    discount ** np.arange(end - start) @ _signals(episodes, np.arange(start, end))
    for start, end in zip(starts, ends + terminal, strict=True)
  ]
  return np.stack(sums), ends, discount ** (ends - starts) * ~terminal


def _margin(values: np.ndarray) -> float:
  """Half the 95% interval around the middle of values [members, start states]."""
  from scipy import special  # Slow to import.

  def margin(samples: np.ndarray, factor: float) -> float:
    if len(samples) < 2:
      return 0.0
    t = special.stdtrit(len(samples) - 1, 0.975)
    return t * samples.std(ddof=1) * math.sqrt(factor)

  # The members' spread is itself the estimate's error: more do not add data.
  members, starts = values.shape
  return math.hypot(
    margin(values.mean(axis=1), 1 + 1 / members),
    margin(values.mean(axis=0), 1 / starts),
  )


def _warn(message: str) -> None:
  warnings.warn(message, stacklevel=1)
