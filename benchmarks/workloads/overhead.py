"""A run as it ships, and the time in it that is neither training nor playing.

That counts from the first update on, and takes in the first checkpoint too.
"""

import collections
import time
from typing import Any

import jax

import acmelike
from acmelike.experiment.monitor import Monitor
from acmelike.experiment.runner import Runner
from acmelike.loop import Loop
from acmelike.runs import curves
from acmelike.utils import machine
from workloads import protocol

Span = tuple[float, float]


def measure(recipe: str, bindings: list[str]) -> protocol.Json:
  spans: dict[str, list[Span]] = collections.defaultdict(list)

  def watch(owner: Any, name: str) -> None:
    function = getattr(owner, name)

    def timed(*arguments: Any) -> Any:
      began = time.perf_counter()
      result = jax.block_until_ready(function(*arguments))
      spans[name].append((began, time.perf_counter()))
      return result

    setattr(owner, name, timed)

  # `Loop.run` is the compiled program, then this check, which must not wait for it.
  watch(Loop, 'checked')
  timed_check = Loop.checked
  Loop.checked = lambda loop, state: timed_check(loop, jax.block_until_ready(state))
  for owner, name in (Loop, 'run'), (Monitor, '_evaluate'), (Runner, '_save'):
    watch(owner, name)
  watch(curves, 'draw')
  acmelike.train([recipe], bindings, run_dir='run')
  ended, began = time.perf_counter(), spans['run'][0][0]

  def total(name: str, early: bool = False) -> float:
    return sum(b - a for a, b in spans[name] if (a < began) == early)

  working = total('run') - total('checked') + total('_evaluate')
  own = ended - began - working + total('_save', early=True)
  return {'own': own, 'span': ended - began, 'curves': total('draw')}


if __name__ == '__main__':
  machine.put_off_full_collections()  # As the command line does.
  protocol.serve(measure)
