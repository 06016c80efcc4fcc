"""Iterations of our loop on a host environment, always from an untrained learner.

The sides of a comparison share this process, and take turns of one batch each. A
machine's speed can drift within seconds, so only neighbouring turns are comparable.
"""

import contextlib
import time
from collections.abc import Callable, Iterator

import jax
import jax.numpy as jnp

from acmelike.experiment import Phase
from acmelike.runs.configuration import configured
from workloads import bare_stepping, protocol

# Takes one batch. Returns, for each step, `resets` and the seconds of `stepping`; and
# for our loop, those of `learning`.
Turn = Callable[[], protocol.Json]


def collect(
  recipe: str, cases: list[list[str]], turns: int, bare: protocol.Json | None = None
) -> protocol.Json:
  """The sides are bare stepping, if it is described, then each list of bindings."""
  with contextlib.ExitStack() as stack:
    # Bare stepping forks, so it must start before JAX has threads.
    sides = [stack.enter_context(bare_stepping.batches(**bare))] if bare else []
    sides += [stack.enter_context(_batches(recipe, bindings)) for bindings in cases]
    rounds = [[side() for side in sides] for _ in range(turns)]
  return {'sides': list(zip(*rounds, strict=True))}


@contextlib.contextmanager
def _batches(recipe: str, bindings: list[str]) -> Iterator[Turn]:
  with configured([recipe], bindings):
    loop = Phase().build().loop
    state = loop.init(jax.random.key(0))
    untrained, episodes = state.learner, 0.0

    def turn() -> protocol.Json:
      nonlocal state, episodes
      state = state._replace(learner=jax.tree.map(jnp.copy, untrained))
      stepped, began = loop.driver.source_seconds, time.perf_counter()
      state = loop.run(state, 1)
      seconds = time.perf_counter() - began
      stepping = loop.driver.source_seconds - stepped
      before, episodes = episodes, loop.report(state)[1]['train/episodes']
      totals = {
        'resets': episodes - before,
        'stepping': stepping,
        'learning': seconds - stepping,
      }
      return {name: x / loop.source.steps_per_call for name, x in totals.items()}

    turn()  # Starts the simulators, and compiles.
  with contextlib.closing(loop):
    yield turn


if __name__ == '__main__':
  protocol.serve(collect)
