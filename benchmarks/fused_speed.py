"""The comparisons of speed.py in which a pure environment compiles into the loop."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import peers
from workloads import launch
from workloads.contest import (
  XLA_CHOICES,
  Contest,
  arithmetic_limit,
  require_same_work,
  run_peer,
  show,
)
from workloads.protocol import Json
from workloads.report import Row, beside_peer, shares_of

_PPO = 'gin/ppo.gin'
_OFF_POLICY = {
  'rejax': (peers.REJAX, 'rejax_off_policy'),
  'SBX': (peers.SBX, 'sbx_off_policy'),
}

# What every peer can do: uniform replay of single steps, with no double Q or duelling.
PLAIN_DQN = {
  'Phase.table': launch.Reference('UniformTable'),
  'UniformTable.batch_size': 64,
  'NStepAdder.n': 1,
  'PolicyNetwork.head': 'plain',
  'DQNLearner.double': False,
}
# No side has a warm-up. For each batch rejax draws a number for every slot of its
# table, so it is at its best with a table that is far smaller than a recipe's.
SMALL_TABLE = {'UniformTable.min_size': 1, 'UniformTable.max_size': 1000}


def ppo(contest: Contest) -> Iterator[Row]:
  for num_envs in (4, 64):
    yield _ppo(contest, num_envs)


def _ppo(contest: Contest, num_envs: int) -> Row:
  bindings = ppo_bindings(num_envs)
  settings = launch.describe(_PPO, bindings)
  rejax = partial(run_peer, peers.REJAX, 'rejax_ppo', settings, cold=False)
  # A multiple of 20, as rejax would round up a tenth of the probe's half.
  iterations = 20 * contest.size(500_000 // (20 * settings['batch']), 1)
  best = contest.search(
    lambda **x: rejax(iterations // 2, **x).result['rate'], **XLA_CHOICES
  )
  limits, ours, theirs = contest.take_turns(
    lambda: arithmetic_limit(settings),
    lambda: launch.train_for_rate(_PPO, bindings, iterations * settings['batch']),
    lambda: rejax(iterations, **best),
  )
  title = f'PPO, CartPole, {num_envs} environments: steps/s'
  return beside_peer(
    title, ours, theirs, f'rejax: {show(best)}', shares_of(limits, ours)
  )


def first_result(contest: Contest) -> Iterator[Row]:
  """From a cold launch, with no compiled programs, to a trained policy's score."""
  bindings = ppo_bindings(4)
  settings = launch.describe(_PPO, bindings)
  iterations = contest.size(50_000, 10_000) // settings['batch']
  steps = iterations * settings['batch']
  sides = (
    lambda: launch.train(_PPO, bindings | {'STEPS': steps, 'Evaluator.every': steps}),
    lambda: run_peer(peers.REJAX, 'rejax_ppo', settings, iterations, cold=True),
  )
  for side in sides:  # So that both have their bytecode, and their files are cached.
    side()
  runs = contest.take_turns(*sides)
  against = 'rejax: on all cores, since compiling takes most of the time'
  ours, theirs = ([run.seconds_to_result for run in side] for side in runs)
  yield Row(f'PPO: seconds to a result of {steps:,} steps', ours, theirs, against)
  ours, theirs = ([run.seconds_to_exit for run in side] for side in runs)
  yield Row('PPO: seconds to exit', ours, theirs, against, runs=runs)


def ppo_bindings(num_envs: int) -> Json:
  # Stopping epochs early would be less work. rejax samples when it evaluates.
  same_work = {'PPOLearner.max_kl': None, 'Evaluator.sample_actions': True}
  return {'NUM_ENVS': num_envs, **same_work}


def ppo_brax(contest: Contest) -> Iterator[Row]:
  recipe, bindings = 'gin/ppo_pendulum.gin', {'PPOLearner.max_kl': None}
  settings = launch.describe(recipe, bindings)
  iterations = contest.size(120, 10)

  # One setting, since several devices on one core would hide the gain of either.
  layouts: dict[str, Json] = {'shared': {}}
  if any(launch.PINNED):
    layouts['one'] = {'pinned': True}
  if (devices := math.gcd(launch.CORES, settings['num_envs'])) > 1:
    layouts['a device each'] = {'devices': devices}

  def brax(iterations: int, cores: str, **choices: Any) -> launch.Run:
    choices |= layouts[cores]
    # It runs in our environment, so that it can step our Pendulum.
    run = launch.workload(
      'brax_ppo', settings=settings, iterations=iterations, **choices
    )
    require_same_work(settings, iterations, run.result)
    return run

  best = contest.search(
    lambda **x: brax(iterations // 2, **x).result['rate'],
    unroll=(16, settings['batch'] // settings['num_envs']),
    cores=list(layouts),
    wide_vectors=XLA_CHOICES['wide_vectors'],
  )
  limits, ours, theirs = contest.take_turns(
    lambda: arithmetic_limit(settings),
    lambda: launch.train_for_rate(recipe, bindings, iterations * settings['batch']),
    lambda: brax(iterations, **best),
  )
  against = f'Brax {theirs[0].result["version"]}: {show(best)}'
  shares = shares_of(limits, ours)
  yield beside_peer('PPO, Pendulum: steps/s', ours, theirs, against, shares)


def dqn(contest: Contest) -> Iterator[Row]:
  bindings, iterations = PLAIN_DQN | SMALL_TABLE, contest.size(8000, 200)
  return _off_policy(
    contest, 'DQN, CartPole', 'gin/dqn.gin', bindings, iterations, ['rejax']
  )


def sac(contest: Contest) -> Iterator[Row]:
  return _on_pendulum(contest, 'SAC', ['rejax', 'SBX'])


def td3(contest: Contest) -> Iterator[Row]:
  return _on_pendulum(contest, 'TD3', ['rejax', 'SBX'])


def crossq(contest: Contest) -> Iterator[Row]:
  return _on_pendulum(contest, 'CrossQ', ['SBX'])


def _on_pendulum(contest: Contest, agent: str, names: Sequence[str]) -> Iterator[Row]:
  # Each tenth of its half holds whole cycles of two or three delayed updates.
  recipe, iterations = f'gin/{agent.lower()}.gin', contest.size(240, 60)
  return _off_policy(
    contest, f'{agent}, Pendulum', recipe, SMALL_TABLE, iterations, names
  )


def _off_policy(
  contest: Contest,
  title: str,
  recipe: str,
  bindings: Json,
  iterations: int,
  names: Sequence[str],
) -> Iterator[Row]:
  settings = launch.describe(recipe, bindings)

  def at_its_best(name: str) -> tuple[str, Callable[[], launch.Run]]:
    # All the steps of our iteration at once, which leaves it the least to do.
    run = partial(run_peer, *_OFF_POLICY[name], settings, envs=settings['batch'])
    best = contest.search(
      lambda **x: run(iterations // 2, **x).result['rate'], **XLA_CHOICES
    )
    return f'{name}: {show(best)}', partial(run, iterations, **best)

  sides = dict(map(at_its_best, names))
  limits, ours, *theirs = contest.take_turns(
    lambda: arithmetic_limit(settings),
    lambda: launch.train_for_rate(recipe, bindings, iterations * settings['batch']),
    *sides.values(),
  )
  for name, runs in zip(sides, theirs, strict=True):
    yield beside_peer(f'{title}: steps/s', ours, runs, name, shares_of(limits, ours))
