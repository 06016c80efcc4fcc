"""The rules of a comparison: the same work, the peer's best settings, taking turns."""

import dataclasses
import pathlib
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import peers

from workloads import launch, protocol

T = TypeVar('T')


def _may_have_wide_vectors() -> bool:
  path = pathlib.Path('/proc/cpuinfo')
  return not path.exists() or 'avx512f' in path.read_text()


# What a peer on JAX is tried with.
XLA_CHOICES = {
  'pinned': launch.PINNED,
  'wide_vectors': (False, True) if _may_have_wide_vectors() else (False,),
}


@dataclasses.dataclass(frozen=True)
class Contest:
  """`quick` shrinks everything, to see that it runs: its figures mean nothing."""

  rounds: int
  quick: bool

  def size(self, full: T, quick: T) -> T:
    return quick if self.quick else full

  def search(
    self, rate: Callable[..., float], **choices: Sequence[Any]
  ) -> protocol.Json:
    """The fastest settings. From the first of each, it varies one at a time."""
    best = {name: values[0] for name, values in choices.items()}
    if self.quick:
      return best
    rates: dict[str, float] = {}

    def rate_once(settings: protocol.Json) -> float:
      if (name := show(settings)) not in rates:
        rates[name] = rate(**settings)
        print(f'  tried {name}: {rates[name]:,.0f} a second', file=sys.stderr)
      return rates[name]

    for name, values in choices.items():
      if len(values) > 1:
        best = max((best | {name: value} for value in values), key=rate_once)
    return best

  def take_turns(self, *sides: Callable[[], Any]) -> list[list[Any]]:
    """Each side's results. Turns spread the machine's slow spells over all sides."""
    results: list[list[Any]] = [[] for _ in sides]
    for number in range(1, self.rounds + 1):
      print(f'  round {number} of {self.rounds}', file=sys.stderr)
      for side, own in zip(sides, results, strict=True):
        own.append(side())
    return results


def run_peer(
  peer: peers.Peer,
  workload: str,
  settings: protocol.Json,
  iterations: int,
  **choices: Any,
) -> launch.Run:
  """Holds what the peer counted of its own work against what our recipe does."""
  run = launch.workload(
    workload, peer.install(), settings=settings, iterations=iterations, **choices
  )
  require_same_work(settings, iterations, run.result)
  return run


def require_same_work(
  settings: protocol.Json, iterations: int, counted: protocol.Json
) -> None:
  ours = {
    'steps': iterations * settings['batch'],
    'gradient_steps': iterations * settings['gradient_steps'],
    'parameters': settings['parameters'],
  }
  theirs = {name: counted[name] for name in ours}
  if theirs != ours:
    raise launch.Failed(f'The work differs. Ours: {ours}. Theirs: {theirs}.')


def arithmetic_limit(settings: protocol.Json) -> float:
  """Steps or updates a second, if all FLOP ran at a hidden layer's rate."""
  gflops = launch.workload('products', shape=settings['product']).result['gflops']
  return 1e9 * gflops / settings['flop']


def show(settings: Mapping[str, Any]) -> str:
  return ', '.join(f'{name}={value}' for name, value in settings.items())
