"""Seeds under `vmap` in one program. It only trains: nothing is evaluated or saved."""

import jax
import jax.numpy as jnp

from acmelike.core.compiling import compiler_options
from acmelike.experiment.settings import configured_experiment
from acmelike.loop.drivers import run_fused
from acmelike.runs.configuration import configured
from workloads import protocol


def train(recipe: str, seeds: int) -> protocol.Json:
  with configured([recipe]):
    parts = configured_experiment().phase.build()
    init = jax.jit(parts.loop.init)
    states = [init(jax.random.key(seed)) for seed in range(seeds)]
    run = jax.vmap(
      lambda state: run_fused(parts.loop.iteration, state, None, parts.iterations)
    )
    run = jax.jit(run, compiler_options=compiler_options())
    ends = run(jax.tree.map(lambda *x: jnp.stack(x), *states))
    return {'iterations': int(ends.iterations.sum())}


if __name__ == '__main__':
  protocol.serve(train)
