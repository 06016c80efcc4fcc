"""Loops that learn a rule take turns with a matrix product, in one process."""

from collections.abc import Callable, Sequence
from typing import Any

import jax

from acmelike.experiment.settings import configured_experiment
from acmelike.learners import LPGLearner
from acmelike.runs.configuration import configured
from workloads import machine, protocol

_ITERATIONS = 10


def _prepare(files: list[str], bindings: list[str]) -> tuple[Callable[[], None], Any]:
  with configured(files, bindings):
    experiment = configured_experiment()
    experiment.placement.start()
    loop = experiment.placement.place(experiment.phase.build().loop)
    state = loop.run(loop.init(jax.random.key(0)), 1)
    source, weights = loop.source, loop.params(state)
    # Each of the rule's matrices multiplies one row a step; the embedding's, two.
    flop = source.steps_per_call * sum(
      2 * x.size * (1 + name.startswith('embedding'))
      for name, layer in weights.items()
      for x in layer.values()
      if x.ndim == 2
    )
    facts = {'steps': source.steps_per_call, 'flop': flop, 'rates': []}
    if isinstance(loop.learner, LPGLearner):
      # Once in the source, and three times over in the learner, on K rollouts of K + 1.
      facts['flop'] *= 4 * source.window / (source.window + 1)
    if isinstance(loop.learner, LPGLearner) and not experiment.placement.is_distributed:
      gradient = jax.jit(loop.learner.gradient).lower(weights, state.table.items)
      program = gradient.compile({'xla_backend_optimization_level': 0})
      facts['gradient_bytes'] = program.memory_analysis().temp_size_in_bytes

  def advance() -> None:
    nonlocal state
    state = loop.run(state, _ITERATIONS)

  return advance, facts


def measure(cases: Sequence[tuple[list[str], list[str]]], turns: int) -> protocol.Json:
  loops = [_prepare(*case) for case in cases]
  gflops = []
  for _ in range(turns):
    gflops.append(machine.matrix_gflops())
    for advance, facts in loops:
      facts['rates'].append(_ITERATIONS / machine.seconds(advance))
  return {'cases': [facts for _, facts in loops], 'gflops': gflops}


if __name__ == '__main__':
  protocol.serve(measure)
