"""A loop that overlaps takes turns with the same loop doing one thing at a time."""

import time

import jax

import acmelike
from acmelike.loop.drivers import HostedDriver
from workloads import launch, protocol, sleeper

_SECONDS_A_TURN = 0.6


def measure(recipe: str, computes: bool, turns: int) -> protocol.Json:
  """Seconds for an iteration. The simulator is slowed until it matches the learner."""
  bindings = {
    'ENV': 'gymnasium:workloads.sleeper:Sleeper-v0',
    'make_environment.kwargs': {'seconds': 0.0, 'computes': computes},
    'make_environment.num_workers': 0,
    'UniformTable.min_size': 1,
  }
  with acmelike.open_loop(recipe, launch.as_gin(bindings)) as loop:
    state = loop.init(jax.random.key(0))
    overlapping, in_turn = loop.driver, HostedDriver(loop.iteration)

    def seconds(driver: HostedDriver, iterations: int) -> tuple[float, float]:
      """In all, and in the source."""
      nonlocal state
      loop.driver, before, began = driver, driver.source_seconds, time.perf_counter()
      state = loop.run(state, iterations)
      total = time.perf_counter() - began
      return total / iterations, (driver.source_seconds - before) / iterations

    seconds(overlapping, 2), seconds(in_turn, 2)  # They compile.
    for _ in range(3):
      total, source = seconds(in_turn, 10)
      sleeper.Sleeper.more_seconds += (total - 2 * source) / loop.steps_per_call
    count = round(_SECONDS_A_TURN / total)
    rows = [
      (*seconds(in_turn, count), seconds(overlapping, count)[0]) for _ in range(turns)
    ]
  return dict(
    zip(('sum', 'source', 'overlapped'), zip(*rows, strict=True), strict=True)
  )


if __name__ == '__main__':
  protocol.serve(measure)
