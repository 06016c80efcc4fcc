"""Our source alone: an untrained policy collects, and nothing learns."""

import jax

from acmelike.experiment import Phase
from acmelike.experiment.configuration import configured
from workloads import protocol


def collect(recipe: str, cases: list[list[str]], calls: int) -> protocol.Json:
  """Each case is a list of bindings."""
  return {'cases': [_collect(recipe, bindings, calls) for bindings in cases]}


def _collect(recipe: str, bindings: list[str], calls: int) -> protocol.Json:
  with configured([recipe], bindings):
    loop = Phase().build().loop
    source, keys = loop.source, list(jax.random.split(jax.random.key(0), calls + 2))
    params = jax.jit(loop.learner.policy.init)(keys.pop())
    state = source.init(keys.pop(), params)
    stopwatch, episodes = protocol.Stopwatch(), 0
    for key in keys:
      state, items, _ = jax.block_until_ready(source.produce(state, params, key))
      episodes += int(jax.device_get(items.data.last).sum())
      stopwatch.mark(stopwatch.steps + source.steps_per_call)
    source.close()
  return {'rate': stopwatch.steady_rate(), 'resets': episodes / stopwatch.steps}


if __name__ == '__main__':
  protocol.serve(collect)
