"""The comparisons of speed.py in which a pure environment compiles into the loop."""

from collections.abc import Iterator
from functools import partial

import peers
from workloads import launch
from workloads.contest import Contest, arithmetic_limit, run_peer, show
from workloads.protocol import Json
from workloads.report import Row, beside_peer, shares_of

_PPO = 'gin/ppo.gin'
_REJAX_CHOICES = {'pinned': launch.PINNED, 'wide_vectors': (False, True)}

# What both peers can do: uniform replay of single steps, with no double Q or duelling.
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
    lambda **x: rejax(iterations // 2, **x).result['rate'], **_REJAX_CHOICES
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
  to_result = [[run.seconds_to_result for run in side] for side in runs]
  to_exit = [[run.seconds_to_exit for run in side] for side in runs]
  yield Row(f'PPO: seconds to a result of {steps:,} steps', *to_result, against)
  yield Row('PPO: seconds to exit', *to_exit, against, runs=runs)


def ppo_bindings(num_envs: int) -> Json:
  # Stopping epochs early would be less work. rejax samples when it evaluates.
  same_work = {'PPOLearner.max_kl': None, 'Evaluator.sample_actions': True}
  return {'NUM_ENVS': num_envs, **same_work}


def dqn(contest: Contest) -> Iterator[Row]:
  return _off_policy(contest, 'DQN, CartPole', 'gin/dqn.gin', PLAIN_DQN, 8000)


def sac(contest: Contest) -> Iterator[Row]:
  return _off_policy(contest, 'SAC, Pendulum', 'gin/sac.gin', {}, 200)


def _off_policy(
  contest: Contest, title: str, recipe: str, bindings: Json, iterations: int
) -> Iterator[Row]:
  bindings = bindings | SMALL_TABLE
  settings = launch.describe(recipe, bindings)
  iterations = contest.size(iterations, 200)
  rejax = partial(run_peer, peers.REJAX, 'rejax_off_policy', settings)
  sb3 = partial(run_peer, peers.STABLE_BASELINES3, 'sb3_off_policy', settings)
  # Our environments, or all the steps of our iteration at once.
  envs = settings['batch'], settings['num_envs']
  rejax_best = contest.search(
    lambda **x: rejax(iterations // 2, **x).result['rate'], envs=envs, **_REJAX_CHOICES
  )
  sb3_best = contest.search(
    lambda **x: sb3(iterations // 20, **x).result['rate'],
    envs=envs,
    threads=launch.THREADS,
    pinned=launch.PINNED,
  )
  limits, ours, *theirs = contest.take_turns(
    lambda: arithmetic_limit(settings),
    lambda: launch.train_for_rate(recipe, bindings, iterations * settings['batch']),
    lambda: rejax(iterations, **rejax_best),
    lambda: rejax(iterations // 4, **rejax_best, capacity=10_000),
    lambda: sb3(iterations // 10, **sb3_best),
  )
  names = (
    f'rejax, with a table of 1,000 like ours: {show(rejax_best)}',
    'rejax, with a table of 10,000',
    f'Stable-Baselines3: {show(sb3_best)}',
  )
  for name, runs in zip(names, theirs, strict=True):
    yield beside_peer(f'{title}: steps/s', ours, runs, name, shares_of(limits, ours))
