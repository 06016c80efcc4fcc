"""The comparisons of speed.py on Hopper, which runs outside JAX."""

import math
import statistics
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import peers
from workloads import launch
from workloads.contest import Contest, run_peer, show
from workloads.protocol import Json
from workloads.report import Row, beside_peer

_PPO = 'gin/ppo_mujoco.gin'


# OmniSafe has one lambda, and minibatches that divide its batch.
_AS_OMNISAFE_CAN: Json = {
  'NUM_ENVS': 20,
  'SequenceAdder.sequence_length': 1000,
  'GAE.target_lambda': None,
  'Critic.num_epochs': 4,
  'Critic.num_minibatches': 80,
  'TrustRegion.fisher_fraction': 0.25,
}


def cpo(contest: Contest) -> Iterator[Row]:
  recipe, iterations = 'gin/cpo_velocity.gin', 2
  small = {'SequenceAdder.sequence_length': 100, 'Critic.num_minibatches': 8}
  bindings: Json = _AS_OMNISAFE_CAN | contest.size({}, small)
  # What OmniSafe's settings cannot move.
  bindings |= {
    'PolicyNetwork.initial_log_std': 0.0,
    'BacktrackingLineSearch.shrink': 0.8,
    'BacktrackingLineSearch.max_tries': 20,
  }
  settings = launch.describe(recipe, bindings)
  # Its Fisher matrix comes from every n-th step.
  bindings['TrustRegion.fisher_fraction'] = 1 / round(1 / settings['fisher_fraction'])
  omnisafe = partial(run_peer, peers.OMNISAFE, 'omnisafe_cpo', iterations=iterations)

  # A smaller batch with minibatches of the same size: the same work for each step.
  parts = math.gcd(settings['minibatches'], 10)
  divided = 'batch', 'minibatches', 'gradient_steps'
  probe = settings | {name: settings[name] // parts for name in divided}
  best = contest.search(
    lambda **x: omnisafe(probe, **x).result['rate'],
    envs=_dividing(probe['batch'], (20, 5, 50)),
    threads=launch.THREADS,
    pinned=launch.PINNED,
  )
  names = 'velocity:Hopper-v5', 'velocity:envpool:Hopper-v5'
  cases = _cases(bindings, names, settings, best['envs'])
  steps = iterations * settings['batch']
  *ours, theirs, shipped = contest.take_turns(
    *(partial(launch.train_for_rate, recipe, case, steps) for case in cases),
    lambda: omnisafe(settings, **best),
    lambda: omnisafe(probe),  # Too slow for whole batches.
  )
  defaults = show({name: shipped[0].result[name] for name in ('envs', 'threads')})
  defaults += f', on batches of {probe["batch"]:,}'
  for case, runs in zip(cases, ours, strict=True):
    title = _title('CPO', case)
    shares = _shares(*_beside_bare(contest, recipe, case, contest.rounds + 2))
    yield beside_peer(title, runs, theirs, f'OmniSafe: {show(best)}', shares)
    yield beside_peer(title, runs, shipped, f'OmniSafe as it ships: {defaults}', shares)


def ppo(contest: Contest) -> Iterator[Row]:
  iterations = contest.size(6, 2)
  bindings = {'PPOLearner.max_kl': None}  # Stopping epochs early would be less work.
  settings = launch.describe(_PPO, bindings)
  sb3 = partial(run_peer, peers.STABLE_BASELINES3, 'sb3_ppo', settings)
  best = contest.search(
    lambda **x: sb3(3, **x).result['rate'],
    vector=('DummyVecEnv', 'SubprocVecEnv'),
    envs=_dividing(settings['batch'], (16, 8, 64)),
    threads=launch.THREADS,
    pinned=launch.PINNED,
  )
  names = 'gymnasium:Hopper-v5', 'envpool:Hopper-v5'
  cases = _cases(bindings, names, settings, best['envs'])
  steps = iterations * settings['batch']
  *ours, theirs = contest.take_turns(
    *(partial(launch.train_for_rate, _PPO, case, steps) for case in cases),
    lambda: sb3(iterations, **best),
  )
  against = f'Stable-Baselines3: {show(best)}'
  for case, runs in zip(cases, ours, strict=True):
    shares = _shares(*_beside_bare(contest, _PPO, case, 5 * contest.rounds))
    yield beside_peer(_title('PPO', case), runs, theirs, against, shares)


def collecting(contest: Contest) -> Iterator[Row]:
  turns, count = contest.size(7, 2) * contest.rounds, min(launch.CORES, 16)
  back_ends = {
    'Gymnasium in line': ('gymnasium', 0, 16),
    f'Gymnasium in {count} workers': ('gymnasium', count, 16),
    f'Gymnasium in {count} workers, 64 copies': ('gymnasium', count, 64),
    f'EnvPool on {count} threads': ('envpool', count, 16),
    f'EnvPool on {count} threads, 64 copies': ('envpool', count, 64),
  }
  for title, (name, workers, num_envs) in back_ends.items():
    case = {
      'ENV': f'{name}:Hopper-v5',
      'NUM_ENVS': num_envs,
      'SequenceAdder.sequence_length': 2048 // num_envs,
      'make_environment.num_workers': workers,
    }
    bare, ours = _beside_bare(contest, _PPO, case, turns)
    yield Row(
      f'Collecting on Hopper, {title}: steps/s',
      _rates(ours),
      _rates(bare),
      'its bare stepping',
      paired=True,
      shares=_shares(bare, ours),
    )

  counts, milliseconds = (1, 2, 4), 2
  slow = {
    'ENV': 'gymnasium:workloads.sleeper:Sleeper-v0',
    'NUM_ENVS': 8,
    'SequenceAdder.sequence_length': 16,
    'make_environment.kwargs': {'seconds': milliseconds / 1000},
  }
  cases = [slow | {'make_environment.num_workers': n} for n in counts]
  one, *more = map(_rates, _collect(_PPO, cases, turns=turns // 2))
  for n, rates in zip(counts[1:], more, strict=True):
    title = f'Collecting, {milliseconds} ms of sleep a step, {n} workers: steps/s'
    yield Row(title, rates, one, 'ours with 1 worker', paired=True)


def overlap(contest: Contest) -> Iterator[Row]:
  for recipe in ('gin/sac.gin', 'gin/sac_mujoco.gin'):
    for verb, computes in (('waits', False), ('computes', True)):
      turns = contest.size(3, 1) * contest.rounds
      found = launch.workload('overlap', recipe=recipe, computes=computes, turns=turns)
      ms = {name: [1e3 * x for x in each] for name, each in found.result.items()}
      yield Row(
        f'{recipe}, with a simulator that {verb}: ms an iteration',
        ms['overlapped'],
        ms['sum'],
        f'in turn, when the source takes {statistics.median(ms["source"]):.1f}',
        paired=True,
      )


def _cases(
  bindings: Json, names: Sequence[str], settings: Json, peer_envs: int
) -> list[Json]:
  """The same batch from the recipe's number of environments, and from the peer's."""
  shapes = [
    {'NUM_ENVS': n, 'SequenceAdder.sequence_length': settings['batch'] // n}
    for n in dict.fromkeys((settings['num_envs'], peer_envs))
  ]
  return [bindings | shape | {'ENV': name} for shape in shapes for name in names]


def _title(agent: str, case: Json) -> str:
  return f'{agent}, {case["ENV"]}, {case["NUM_ENVS"]} environments: steps/s'


def _shares(bare: Sequence[Json], ours: Sequence[Json]) -> list[float]:
  """Of the rate that bare stepping's time plus our learner's time allows."""
  return [
    (least['stepping'] + own['learning']) / (own['stepping'] + own['learning'])
    for least, own in zip(bare, ours, strict=True)
  ]


def _beside_bare(
  contest: Contest, recipe: str, case: Json, turns: int
) -> list[list[Json]]:
  bare = {
    'back_end': 'envpool' if 'envpool:' in case['ENV'] else 'gymnasium',
    'workers': case.get('make_environment.num_workers', launch.CORES),
    'settings': launch.describe(recipe, case),
  }
  sides = _collect(recipe, [case], turns=turns, bare=bare)
  resets = [sum(turn['resets'] for turn in side) / turns for side in sides]
  if not math.isclose(*resets, rel_tol=contest.size(0.1, 0.25)):
    raise launch.Failed(f'{case["ENV"]}: the resets a step differ: {resets}.')
  return sides


def _collect(recipe: str, cases: Sequence[Json], **more: Any) -> list[list[Json]]:
  texts = list(map(launch.as_gin, cases))
  return launch.workload('collect', recipe=recipe, cases=texts, **more).result['sides']


def _rates(turns: Sequence[Json]) -> list[float]:
  return [1 / turn['stepping'] for turn in turns]


def _dividing(batch: int, counts: Sequence[int]) -> list[int]:
  """Each number of environments, or else the nearest that divides the batch."""
  divisors = [n for n in range(1, 2 * max(counts)) if batch % n == 0]
  return [min(divisors, key=lambda n: abs(n - count)) for count in counts]
