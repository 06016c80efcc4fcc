"""Our speed beside peers, on the same work: python benchmarks/speed.py [NAME...]

Run it on a quiet machine. Peers are installed at first use, under benchmarks/.peers/.
"""

import argparse
import math
import re
import sys
import time
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import launch_speed
import meta_speed
import offline_speed
import peers
import scaling_speed
from workloads import launch, protocol, report
from workloads.contest import Contest, check_same_work, show
from workloads.protocol import Json
from workloads.report import Row

_EVERY_EPOCH = {'PPOLearner.max_kl': None}  # Stopping early would be less work.


def ppo_cartpole(contest: Contest) -> Iterator[Row]:
  for num_envs in (4, 64):
    yield from _ppo_cartpole(contest, num_envs)


def _ppo_cartpole(contest: Contest, num_envs: int) -> Iterator[Row]:
  recipe, title = 'gin/ppo.gin', f'PPO, CartPole, {num_envs} environments'
  # rejax samples its actions when it evaluates.
  bindings = {**_EVERY_EPOCH, 'NUM_ENVS': num_envs, 'Evaluator.sample_actions': True}
  settings = _describe(recipe, bindings)
  rejax = partial(_peer, peers.REJAX, 'rejax_ppo', settings)

  # A multiple of 40, as rejax would round up a tenth of the probe's quarter.
  iterations = 40 * contest.size(330_000 // (40 * settings['batch']) or 1, 1)
  best = contest.search(
    lambda **x: rejax(iterations // 4, cold=False, **x).result['rate'],
    pinned=launch.PINNED,
    wide_vectors=(False, True),
  )
  ours, theirs = contest.take_turns(
    lambda: _our_rate(recipe, bindings, iterations * settings['batch']),
    lambda: rejax(iterations, cold=False, **best).result['rate'],
  )
  yield Row(f'{title}: steps/s', ours, theirs, f'rejax: {show(best)}')

  # By now both sides have their bytecode, and their files are in the page cache.
  iterations = contest.size(50_000, 10_000) // settings['batch']
  steps = iterations * settings['batch']
  sides = contest.take_turns(
    lambda: launch.train(recipe, bindings | {'STEPS': steps, 'Evaluator.every': steps}),
    lambda: rejax(iterations, cold=True),
  )
  against = 'rejax: on all cores, since compiling takes most of the time'
  to_result = [[run.seconds_to_result for run in side] for side in sides]
  to_exit = [[run.seconds_to_exit for run in side] for side in sides]
  yield Row(f'{title}: seconds to a result of {steps:,} steps', *to_result, against)
  yield Row(f'{title}: seconds to exit', *to_exit, against)


def memory(contest: Contest) -> Iterator[Row]:
  """One round, since neither figure is a timing."""
  for recipe, steps in (('gin/cpo.gin', 500_000), ('gin/ppo.gin', 50_000)):
    bindings, steps = contest.size(({}, steps), ({'NUM_ENVS': 2}, 2_000))
    runs = [
      launch.train(recipe, bindings | {'STEPS': budget}, JAX_LOG_COMPILES='1')
      for budget in (10 * steps, steps)
    ]
    pattern = r'Finished XLA compilation of \S*_run_fused'
    long, short = (len(re.findall(pattern, run.log)) for run in runs)
    yield Row(
      f'{recipe}, {10 * steps:,} steps: peak MB (loop compilations: {long})',
      *([run.peak_bytes / 1e6] for run in runs),
      f'ours at {steps:,} steps (loop compilations: {short})',
    )


def cpo_hopper(contest: Contest) -> Iterator[Row]:
  recipe, iterations = 'gin/cpo_velocity.gin', 2
  small = {'SequenceAdder.sequence_length': 100, 'Critic.num_minibatches': 8}
  bindings: Json = contest.size({}, small)
  # What OmniSafe's settings cannot move.
  bindings |= {
    'PolicyNetwork.initial_log_std': 0.0,
    'BacktrackingLineSearch.shrink': 0.8,
    'BacktrackingLineSearch.max_tries': 20,
  }
  settings = _describe(recipe, bindings)
  # Its Fisher matrix comes from every n-th step.
  bindings['TrustRegion.fisher_fraction'] = 1 / round(1 / settings['fisher_fraction'])
  omnisafe = partial(_peer, peers.OMNISAFE, 'omnisafe_cpo', iterations=iterations)

  # A smaller batch with minibatches of the same size: the same work for each step.
  parts = math.gcd(settings['minibatches'], 10)
  probe = settings | {x: settings[x] // parts for x in ('batch', 'minibatches')}
  best = contest.search(
    lambda **x: omnisafe(probe, **x).result['rate'],
    envs=_dividing(probe['batch'], (20, 5, 50)),
    threads=launch.THREADS,
    pinned=launch.PINNED,
  )
  names = ('velocity:Hopper-v5', 'velocity:envpool:Hopper-v5')
  steps = iterations * settings['batch']
  *ours, theirs = contest.take_turns(
    *(partial(_our_rate, recipe, bindings | {'ENV': x}, steps) for x in names),
    lambda: omnisafe(settings, **best).result['rate'],
  )
  for name, rates in zip(names, ours, strict=True):
    yield Row(f'CPO, {name}: steps/s', rates, theirs, f'OmniSafe: {show(best)}')

  shipped = omnisafe(probe).result  # Too slow for more.
  defaults = show({name: shipped[name] for name in ('envs', 'threads')})
  against = f'OmniSafe as it ships: {defaults} (once, batches of {probe["batch"]:,})'
  yield Row(f'CPO, {names[0]}: steps/s', ours[0], [shipped['rate']], against)


def ppo_hopper(contest: Contest) -> Iterator[Row]:
  recipe, iterations = 'gin/ppo_mujoco.gin', contest.size(6, 2)
  settings = _describe(recipe, _EVERY_EPOCH)
  sb3 = partial(_peer, peers.STABLE_BASELINES3, 'sb3_ppo', settings)
  best = contest.search(
    lambda **x: sb3(3, **x).result['rate'],
    vector=('DummyVecEnv', 'SubprocVecEnv'),
    envs=_dividing(settings['batch'], (16, 8, 64)),
    threads=launch.THREADS,
    pinned=launch.PINNED,
  )
  names = ('gymnasium:Hopper-v5', 'envpool:Hopper-v5')
  steps = iterations * settings['batch']
  *ours, theirs = contest.take_turns(
    *(partial(_our_rate, recipe, _EVERY_EPOCH | {'ENV': x}, steps) for x in names),
    lambda: sb3(iterations, **best).result['rate'],
  )
  for name, rates in zip(names, ours, strict=True):
    yield Row(
      f'PPO, {name}: steps/s', rates, theirs, f'Stable-Baselines3: {show(best)}'
    )


def collecting(contest: Contest) -> Iterator[Row]:
  recipe, turns = 'gin/ppo_mujoco.gin', contest.size(10, 2) * contest.rounds
  settings = _describe(recipe, {})
  count = min(launch.CORES, settings['num_envs'])
  back_ends = {
    'Gymnasium in line': ('gymnasium', 0),
    f'Gymnasium in {count} workers': ('gymnasium', count),
    f'EnvPool on {count} threads': ('envpool', count),
  }

  def measure(cases: Sequence[Json], **more: Any) -> Json:
    texts = list(map(launch.as_gin, cases))
    return launch.workload('collect', recipe=recipe, cases=texts, **more).result

  for title, (name, n) in back_ends.items():
    result = measure(
      [{'ENV': f'{name}:Hopper-v5', 'make_environment.num_workers': n}],
      turns=turns,
      bare={'back_end': name, 'workers': n, 'settings': settings},
    )
    if not math.isclose(*result['resets'], rel_tol=contest.size(0.1, 0.25)):
      raise launch.Failed(f'{title}: the resets a step differ: {result["resets"]}.')
    bare, ours = result['rates']
    title = f'Collecting on Hopper, {title}: steps/s'
    yield Row(title, ours, bare, 'its bare stepping', paired=True)

  counts, milliseconds = (1, 2, 4), 2
  slow = {
    'ENV': 'gymnasium:workloads.sleeper:Sleeper-v0',
    'NUM_ENVS': 8,
    'SequenceAdder.sequence_length': 16,
    'make_environment.kwargs': {'seconds': milliseconds / 1000},
  }
  cases = [slow | {'make_environment.num_workers': n} for n in counts]
  one, *more = measure(cases, turns=turns // 2)['rates']
  for n, rates in zip(counts[1:], more, strict=True):
    title = f'Collecting, {milliseconds} ms of sleep a step, {n} workers: steps/s'
    yield Row(title, rates, one, 'ours with 1 worker', paired=True)


def _describe(recipe: str, bindings: Json) -> Json:
  texts = launch.as_gin(bindings)
  return launch.workload('describe', recipe=recipe, bindings=texts).result


def _our_rate(recipe: str, bindings: Json, steps: int) -> float:
  # The rows' rates leave evaluation out, so there need be as little as possible.
  brief = {'Evaluator.every': steps, 'Evaluator.episodes': 1}
  brief |= {'Experiment.safe_policy': None}
  rows = launch.train(recipe, bindings | brief | {'STEPS': steps}).result['rows']
  return protocol.steady([row['steps_per_second'] for row in rows if row['steps']])


def _peer(
  peer: peers.Peer, workload: str, settings: Json, iterations: int, **choices: Any
) -> launch.Run:
  run = launch.workload(
    workload, peer.install(), settings=settings, iterations=iterations, **choices
  )
  check_same_work(run, settings, iterations)
  return run


def _dividing(batch: int, counts: Sequence[int]) -> list[int]:
  """Each number of environments, or else the nearest that divides the batch."""
  divisors = [n for n in range(1, 2 * max(counts)) if batch % n == 0]
  return [min(divisors, key=lambda n: abs(n - count)) for count in counts]


_COMPARISONS = {
  'ppo-cartpole': (ppo_cartpole, peers.REJAX),
  'memory': (memory, None),
  'sweep': (launch_speed.sweep, None),
  'start': (launch_speed.start, None),
  'cpo-hopper': (cpo_hopper, peers.OMNISAFE),
  'ppo-hopper': (ppo_hopper, peers.STABLE_BASELINES3),
  'collecting': (collecting, None),
  'iql': (offline_speed.iql, peers.D3RLPY),
  'lpg': (meta_speed.lpg, None),
  'rl2': (meta_speed.rl2, None),
  'diffusion': (offline_speed.diffusion, None),
  'reverb': (scaling_speed.reverb, None),
  'workers': (scaling_speed.workers, None),
  'loading': (offline_speed.loading, None),
}


def main() -> int:
  parser = argparse.ArgumentParser(description=__doc__)
  known = ', '.join(_COMPARISONS)
  parser.add_argument('names', nargs='*', metavar='NAME', help=f'default: {known}')
  parser.add_argument('--rounds', type=int, metavar='N', help='default: 2')
  parser.add_argument('--quick', action='store_true', help='only see that it all runs')
  options = parser.parse_args()
  for name in set(options.names) - set(_COMPARISONS):
    parser.error(f'there is no comparison {name!r}; choose from {known}')
  if options.rounds is not None and options.rounds < 1:
    parser.error('--rounds must be at least 1')
  contest = Contest(options.rounds or (1 if options.quick else 2), options.quick)

  rows: list[Row] = []
  notes, failed = [f'Machine: {report.machine()}', f'Ours: {report.versions()}'], []
  for name in dict.fromkeys(options.names or _COMPARISONS):
    compare, peer = _COMPARISONS[name]
    print(name, file=sys.stderr)
    began = time.monotonic()
    try:
      if peer:
        peer.install()
        notes.append(f'Peer: {", ".join(peer.pins).replace("==", " ")}')
      rows.extend(compare(contest))
    except (peers.Unavailable, launch.Failed) as error:
      print(f'Error: {error}', file=sys.stderr)
      failed.append(f'{name} did not finish')
    print(f'  took {time.monotonic() - began:.0f} s', file=sys.stderr)

  print(report.table(rows), end='\n\n')
  method = f'Medians and ranges; rounds: {contest.rounds}'
  for note in (
    contest.size(method, 'Quick: the figures mean nothing'),
    *notes,
    *failed,
  ):
    print(f'- {note}.')
  return 1 if failed else 0


if __name__ == '__main__':
  sys.exit(main())
