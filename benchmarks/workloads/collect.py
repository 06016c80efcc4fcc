"""Our source alone: an untrained policy collects, and nothing learns.

The sides of a comparison share this process, and take turns of one batch each. A
machine's speed can drift within seconds, so only neighbouring turns are comparable.
"""

import contextlib
import itertools
import time
from collections.abc import Callable, Iterator

import jax

from acmelike.experiment import Phase
from acmelike.experiment.configuration import configured
from workloads import bare_stepping, protocol

# Collects one batch. Returns the steps taken, and the episodes that ended.
Turn = Callable[[], tuple[int, int]]


def collect(
  recipe: str, cases: list[list[str]], turns: int, bare: protocol.Json | None = None
) -> protocol.Json:
  """The sides are bare stepping, if it is described, then each list of bindings."""
  with contextlib.ExitStack() as stack:
    # Bare stepping forks, so it must start before JAX has threads.
    sides = [stack.enter_context(bare_stepping.batches(**bare))] if bare else []
    sides += [stack.enter_context(_batches(recipe, bindings)) for bindings in cases]
    rates: list[list[float]] = [[] for _ in sides]
    resets = [0.0] * len(sides)
    for _ in range(turns):
      for i, side in enumerate(sides):
        began = time.perf_counter()
        steps, episodes = side()
        rates[i].append(steps / (time.perf_counter() - began))
        resets[i] += episodes / steps / turns
  return {'rates': rates, 'resets': resets}


@contextlib.contextmanager
def _batches(recipe: str, bindings: list[str]) -> Iterator[Turn]:
  with configured([recipe], bindings):
    loop = Phase().build().loop
    source, keys = loop.source, map(jax.random.key, itertools.count())
    params = jax.jit(loop.learner.policy.init)(next(keys))
    state = source.init(next(keys), params)

    def turn() -> tuple[int, int]:
      nonlocal state
      state, items, _ = jax.block_until_ready(source.produce(state, params, next(keys)))
      return source.steps_per_call, int(jax.device_get(items.data.last).sum())

    turn()  # Starts the simulators, and compiles.
  with contextlib.closing(source):
    yield turn


if __name__ == '__main__':
  protocol.serve(collect)
