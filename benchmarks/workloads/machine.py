"""A program's arithmetic, and the rate at which this machine can do arithmetic."""

import math
import time
from collections.abc import Callable
from typing import Any

import jax
import jax.extend.core
import jax.numpy as jnp

_SIDE = 2048


def flop(jaxpr: Any) -> int:
  """Of the matrix products and convolutions that a program is written with."""
  total = 0
  for equation in jaxpr.eqns:
    if equation.primitive.name == 'dot_general':
      (summed, _), _ = equation.params['dimension_numbers']
      left, result = equation.invars[0].aval, equation.outvars[0].aval
      total += 2 * result.size * math.prod(left.shape[axis] for axis in summed)
    elif equation.primitive.name == 'conv_general_dilated':
      total += _convolving(equation.invars[1].aval, equation.outvars[0].aval)
    elif equation.primitive.name == 'convolution_gradient':
      roles = 'xwy'.replace(equation.params['role'], '') + equation.params['role']
      arrays = dict(zip(roles, (*equation.invars, *equation.outvars), strict=True))
      total += _convolving(arrays['w'].aval, arrays['y'].aval)
    inner = jax.extend.core.jaxprs_in_params(equation.params)
    total += equation.params.get('length', 1) * sum(map(flop, inner))
  return total


def _convolving(kernel: Any, result: Any) -> int:
  return 2 * result.size * math.prod(kernel.shape[:3])


def seconds(work: Callable[..., Any], *arguments: Any) -> float:
  began = time.perf_counter()
  jax.block_until_ready(work(*arguments))
  return time.perf_counter() - began


def matrix_gflops(dtype: str = 'float32') -> float:
  """Of a large product: the fastest of four."""
  matrix = jnp.ones((_SIDE, _SIDE), dtype)
  fastest = min(seconds(jnp.matmul, matrix, matrix) for _ in range(4))
  return 2 * _SIDE**3 / fastest / 1e9
