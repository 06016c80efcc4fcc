"""Runs many states of like loops as one program, under `vmap`."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from acmelike.core.compiling import compiler_options
from acmelike.loop import merging
from acmelike.loop.iteration import LoopState
from acmelike.loop.loop import Loop


class TracedLoop(NamedTuple):
  """An iteration, with every setting read."""

  program: merging.Program
  structure: Any  # Of its state.

  @classmethod
  def of(cls, loop: Loop) -> 'TracedLoop':
    shapes = jax.eval_shape(loop.init, jax.random.key(0))
    return cls(jax.make_jaxpr(loop.iterate)(shapes), jax.tree.structure(shapes))

  def is_like(self, other: 'TracedLoop') -> bool:
    """Whether they differ only in numbers, so that one program can run both."""
    is_same = self.structure == other.structure
    return is_same and merging.are_alike(self.program, other.program)


class VmappedLoops:
  """Compiles when it is made, for as many states as it is given then.

  Args:
    loops: that are alike.
    states: of any of them.
  """

  def __init__(self, loops: Sequence[TracedLoop], states: Sequence[LoopState]):
    programs, structure = [x.program for x in loops], loops[0].structure
    self._size = size = len(states)

    def iterate(which: jax.Array, leaves: list[Any]) -> list[Any]:
      return merging.merged(programs, which, *leaves)

    def run(leaves: list[Any], which: jax.Array, times: jax.Array) -> list[Any]:
      # A count for each state would make XLA copy every table at every iteration.
      step = jax.vmap(iterate)
      return jax.lax.fori_loop(0, times, lambda _, x: step(which, x), leaves)

    def stack(states: Sequence[LoopState]) -> list[Any]:
      return jax.tree.leaves(jax.tree.map(lambda *x: jnp.stack(x), *states))

    def unstack(leaves: list[Any]) -> list[LoopState]:
      rows = zip(*map(jnp.unstack, leaves), strict=True)
      return [structure.unflatten(row) for row in rows]

    briefly = compiler_options(runs_once=True)
    stacking = jax.jit(stack).lower(list(states))
    shapes, which = stacking.out_info, np.zeros(size, np.int32)
    self._stack = stacking.compile(briefly)
    self._unstack = jax.jit(unstack).lower(shapes).compile(briefly)
    running = jax.jit(run, donate_argnums=0).lower(shapes, which, 1)
    self._run = running.compile(compiler_options())

  def run(
    self, states: Sequence[LoopState], which: Sequence[int], iterations: int
  ) -> list[LoopState]:
    """Runs each state on the loop of that index. Nothing is checked for divergence."""
    # The first fills the places of those that have ended, so that nothing recompiles.
    order = [i * (i < len(states)) for i in range(self._size)]
    leaves = self._stack([states[i] for i in order])
    leaves = self._run(leaves, np.array(which, np.int32)[order], iterations)
    return jax.block_until_ready(self._unstack(leaves)[: len(states)])
