"""The rate of matrix products of one shape, on all cores, by XLA's faster library."""

import statistics
import time

import jax
import jax.numpy as jnp

from acmelike.core.compiling import compiler_options
from workloads import machine, protocol

_FLOP_A_CALL, _SECONDS_EACH = 5e9, 1.0


def measure(shape: list[int]) -> protocol.Json:
  rows, inputs, outputs = shape
  flop = 2 * rows * inputs * outputs
  if inputs != outputs:
    raise ValueError(f'Products can be chained only on square layers, not {shape}.')
  count = 1 + int(_FLOP_A_CALL / flop / 4)

  def chains(xs: list[jax.Array], w: jax.Array) -> list[jax.Array]:
    # Two chains side by side, of two products a turn, so that nothing is copied.
    def turn(_: int, xs: list[jax.Array]) -> list[jax.Array]:
      return [jax.lax.optimization_barrier(x @ w) @ w for x in xs]

    return jax.lax.fori_loop(0, count, turn, xs)

  arguments = [jnp.ones((rows, inputs))] * 2, jnp.eye(inputs)
  rates = []
  for only_batches in (False, True):  # One library, then the other.
    options = compiler_options(only_batches=only_batches)
    program = jax.jit(chains).lower(*arguments).compile(options)
    seconds, began = [], time.perf_counter()
    while time.perf_counter() - began < _SECONDS_EACH:
      seconds.append(machine.seconds(program, *arguments))
    rates.append(4 * count * flop / statistics.median(seconds) / 1e9)
  return {'gflops': max(rates)}


if __name__ == '__main__':
  protocol.serve(measure)
