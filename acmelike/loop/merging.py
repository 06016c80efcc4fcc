"""Merges traced programs that differ only in their numbers into one.

Components hold plain floats, and compute with them in Python. So a setting is made to
vary after tracing: wherever the programs' constants differ, the merged one looks its
own up in a table.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, Literal, jaxpr_as_fun

from acmelike.core.trees import is_key

Program = Any  # A closed jaxpr.
# Nothing is differentiated any more, so each of these is only a call of its program.
_CUSTOM_DERIVATIVES = ('custom_jvp_call', 'custom_vjp_call')
_CALLS = ('jit', 'closed_call', 'remat2', 'checkpoint', *_CUSTOM_DERIVATIVES)
_ENTERED = (*_CALLS, 'scan', 'while', 'cond')


def are_alike(a: Program, b: Program, exactly: bool = False) -> bool:
  """Whether they are the same but for their constants' values; or `exactly`."""
  partners: dict[Any, Any] = {}

  def define(xs: Sequence[Any], ys: Sequence[Any]) -> bool:
    partners.update(zip(xs, ys, strict=False))
    return [_type(x) for x in xs] == [_type(y) for y in ys]

  def is_same(x: Any, y: Any) -> bool:
    if not (isinstance(x, Literal) and isinstance(y, Literal)):
      return not isinstance(x, Literal) and partners[x] is y
    return _type(x) == _type(y) and (not exactly or _are_equal(x.val, y.val))

  def read_same(xs: Sequence[Any], ys: Sequence[Any]) -> bool:
    return len(xs) == len(ys) and all(map(is_same, xs, ys))

  x, y = a.jaxpr, b.jaxpr
  return (
    define(x.constvars, y.constvars)
    and define(x.invars, y.invars)
    and (not exactly or all(map(_are_equal, a.consts, b.consts)))
    and len(x.eqns) == len(y.eqns)
    and all(
      _do_alike(p, q, exactly)
      and read_same(p.invars, q.invars)
      and define(p.outvars, q.outvars)
      for p, q in zip(x.eqns, y.eqns, strict=True)
    )
    and read_same(x.outvars, y.outvars)
  )


def merged(programs: Sequence[Program], which: jax.Array, *inputs: Any) -> list[Any]:
  """What `programs[which]` gives. They must be alike; `which` may be traced."""
  first, *others = programs
  if all(are_alike(first, other, exactly=True) for other in others):
    return jaxpr_as_fun(first)(*inputs)
  values = dict(zip(first.jaxpr.invars, inputs, strict=True))
  constants = zip(*(x.consts for x in programs), strict=True)
  for name, each in zip(first.jaxpr.constvars, constants, strict=True):
    values[name] = _look_up(each, _type(name)[1], which)

  def read(*atoms: Any) -> Any:
    if isinstance(atoms[0], Literal):
      return _look_up([x.val for x in atoms], _type(atoms[0])[1], which)
    return values[atoms[0]]

  for equations in zip(*(x.jaxpr.eqns for x in programs), strict=True):
    operands = list(map(read, *(x.invars for x in equations)))
    results = _apply(equations, which, operands)
    values.update(zip(equations[0].outvars, results, strict=True))
  return list(map(read, *(x.jaxpr.outvars for x in programs)))


def _apply(equations: Sequence[Any], which: jax.Array, operands: list[Any]) -> Any:
  first = equations[0]
  primitive, params = first.primitive, first.params
  if primitive.name not in _ENTERED:
    with first.ctx.manager:
      results = primitive.bind(*operands, **primitive.get_bind_params(params))
    return results if primitive.multiple_results else [results]

  def inner(name: str, index: int = 0) -> Callable[..., list[Any]]:
    programs = [_programs_in(x.params[name])[index] for x in equations]
    return functools.partial(merged, programs, which)

  if primitive.name == 'cond':
    branches = [inner('branches', i) for i in range(len(params['branches']))]
    return jax.lax.switch(operands[0], branches, *operands[1:])
  if primitive.name == 'while':
    return _while(inner('cond_jaxpr'), inner('body_jaxpr'), params, operands)
  if primitive.name == 'scan':
    return _scan(inner('jaxpr'), first, operands)
  return inner('jaxpr' if 'jaxpr' in params else 'call_jaxpr')(*operands)


def _while(test: Any, body: Any, params: Any, operands: list[Any]) -> list[Any]:
  i, j = params['cond_nconsts'], params['cond_nconsts'] + params['body_nconsts']
  return jax.lax.while_loop(
    lambda carry: test(*operands[:i], *carry)[0],
    lambda carry: body(*operands[i:j], *carry),
    operands[j:],
  )


def _scan(body: Any, equation: Any, operands: list[Any]) -> list[Any]:
  # By ranks, since each version of JAX records the three groups in another way.
  def count_unstacked(outer: Sequence[Any], inner: Sequence[Any]) -> int:
    return sum(x.aval.ndim == y.aval.ndim for x, y in zip(outer, inner, strict=True))

  params, jaxpr = equation.params, equation.params['jaxpr'].jaxpr
  carried = count_unstacked(equation.outvars, jaxpr.outvars)
  j = count_unstacked(equation.invars, jaxpr.invars)

  def step(carry: list[Any], slices: list[Any]) -> tuple[list[Any], list[Any]]:
    results = body(*operands[: j - carried], *carry, *slices)
    return results[:carried], results[carried:]

  options = {name: params[name] for name in ('length', 'reverse', 'unroll')}
  carry, stacked = jax.lax.scan(
    step, operands[j - carried : j], operands[j:], **options
  )
  return [*carry, *stacked]


def _look_up(values: Sequence[Any], dtype: Any, which: jax.Array) -> Any:
  if all(_are_equal(values[0], x) for x in values[1:]):
    return values[0]
  return jnp.stack([jnp.asarray(x, dtype) for x in values])[which]


def _do_alike(p: Any, q: Any, exactly: bool) -> bool:
  if p.primitive is not q.primitive or p.params.keys() != q.params.keys():
    return False
  exactly = exactly or p.primitive.name not in _ENTERED
  for name, x in p.params.items():
    y = q.params[name]
    if programs := _programs_in(x):
      others = _programs_in(y)
      is_alike = functools.partial(are_alike, exactly=exactly)
      if len(programs) != len(others) or not all(map(is_alike, programs, others)):
        return False
    elif p.primitive.name not in _CUSTOM_DERIVATIVES and not np.all(x == y):
      return False
  return True


def _programs_in(parameter: Any) -> list[Program]:
  return [
    x if isinstance(x, ClosedJaxpr) else ClosedJaxpr(x, ())
    for x in (parameter if isinstance(parameter, tuple) else [parameter])
    if isinstance(x, ClosedJaxpr | Jaxpr)
  ]


def _type(atom: Any) -> Any:
  return atom.aval.shape, atom.aval.dtype


def _are_equal(x: Any, y: Any) -> bool:
  if isinstance(x, jax.Array) and is_key(x):
    with jax.ensure_compile_time_eval():
      x, y = jax.random.key_data(x), jax.random.key_data(y)
  x, y = np.asarray(x), np.asarray(y)
  return np.array_equal(x, y, equal_nan=x.dtype.kind == 'f')
