"""Our speed beside peers, on the same work: python benchmarks/speed.py [NAME...]

Run it on a quiet machine. Peers are installed at first use, under benchmarks/.peers/.
"""

import argparse
import sys
import time
from typing import Any

import fused_speed
import launch_speed
import meta_speed
import offline_speed
import peers
import pixel_speed
import scaling_speed
import simulator_speed
from workloads import launch, report
from workloads.contest import Contest
from workloads.report import Row

# Each with the peers that it needs.
_COMPARISONS: dict[str, tuple[Any, ...]] = {
  'ppo-cartpole': (fused_speed.ppo, peers.REJAX),
  'ppo-brax': (fused_speed.ppo_brax,),
  'dqn': (fused_speed.dqn, peers.REJAX),
  'sac': (fused_speed.sac, peers.REJAX, peers.SBX),
  'td3': (fused_speed.td3, peers.REJAX, peers.SBX),
  'crossq': (fused_speed.crossq, peers.SBX),
  'pong': (pixel_speed.pong, peers.STABLE_BASELINES3, peers.DOPAMINE),
  'cpo-hopper': (simulator_speed.cpo, peers.OMNISAFE),
  'ppo-hopper': (simulator_speed.ppo, peers.STABLE_BASELINES3),
  'iql': (offline_speed.iql, peers.D3RLPY),
  'td3-bc': (offline_speed.td3_bc, peers.D3RLPY),
  'overhead': (launch_speed.overhead,),
  'start': (launch_speed.start,),
  'first-result': (fused_speed.first_result, peers.REJAX),
  'growth': (launch_speed.growth,),
  'loading': (offline_speed.loading,),
  'collecting': (simulator_speed.collecting,),
  'overlap': (simulator_speed.overlap,),
  'sweep': (launch_speed.sweep,),
  'lpg': (meta_speed.lpg,),
  'rl2': (meta_speed.rl2,),
  'diffusion': (offline_speed.diffusion,),
  'reverb': (scaling_speed.reverb,),
  'workers': (scaling_speed.workers,),
}


def main() -> int:
  parser = argparse.ArgumentParser(description=__doc__)
  known = ', '.join(_COMPARISONS)
  parser.add_argument('names', nargs='*', metavar='NAME', help=f'default: {known}')
  parser.add_argument('--rounds', type=int, metavar='N', help='default: 3')
  parser.add_argument('--quick', action='store_true', help='only see that it all runs')
  options = parser.parse_args()
  for name in set(options.names) - set(_COMPARISONS):
    parser.error(f'there is no comparison {name!r}; choose from {known}')
  if options.rounds is not None and options.rounds < 1:
    parser.error('--rounds must be at least 1')
  contest = Contest(options.rounds or (1 if options.quick else 3), options.quick)

  rows: list[Row] = []
  notes, failed = [f'Machine: {report.machine()}', f'Ours: {report.versions()}'], []
  for name in dict.fromkeys(options.names or _COMPARISONS):
    compare, *needed = _COMPARISONS[name]
    print(name, file=sys.stderr)
    began = time.monotonic()
    try:
      for peer in needed:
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
    *dict.fromkeys(notes),
    *failed,
  ):
    print(f'- {note}.')
  return 1 if failed else 0


if __name__ == '__main__':
  sys.exit(main())
