"""Reads pickled arrays without unpickling.

The opcodes are interpreted here. Nothing that a pickle names is imported or called,
NumPy's own constructors included: crafted state makes even those unsafe.
"""

import dataclasses
import pickletools
import re
from typing import Any

import numpy as np

from acmelike.errors import UsageError
from acmelike.utils import limits

_ALLOWED = re.compile(
  r'numpy\.(dtype|ndarray|_?core\.(multiarray\.(_reconstruct|scalar)|'
  r'numeric\._frombuffer))|_codecs\.encode|jax\._src\.array\._reconstruct_array'
)
_LITERAL = re.compile(r'(SHORT_)?BIN(INT|FLOAT|UNICODE|BYTES)\d?|LONG1|BYTEARRAY8')
_CONSTANTS = {'NONE': None, 'NEWTRUE': True, 'NEWFALSE': False, 'EMPTY_TUPLE': ()}
_SCALARS = (type(None), int, float, str, bytes, bytearray, np.generic)


class _Refused(Exception):
  """What a pickle holds that is not allowed."""


@dataclasses.dataclass
class _Object:
  """Stands in for a function, a dtype or an array."""

  kind: str
  value: Any = None


def load_plain(data: bytes, name: str) -> Any:
  """Numeric arrays, numbers and strings, in lists, tuples and string-keyed dicts.

  Args:
    data: a pickle of protocol 2 or later.
    name: where it is from, for the UsageError that anything else raises.
  """
  with limits.blaming(name):
    try:
      return _plain(_Machine(len(data)).run(data), limits.MAX_DEPTH)
    except _Refused as refused:
      raise UsageError(
        f'{name} is a pickle that holds {refused}. Only plain arrays of numbers are '
        'read, so that no code in a file can run.'
      ) from None


class _Machine:
  def __init__(self, size: int):
    self._stack: list[Any] = []
    self._marks: list[int] = []
    self._memo: dict[int, Any] = {}
    self._bytes_left = 2 * size  # Many arrays could share the same bytes.

  def run(self, data: bytes) -> Any:
    for opcode, argument, _ in pickletools.genops(data):
      self._step(opcode.name, argument)
    return self._stack.pop()

  def _step(self, op: str, argument: Any) -> None:
    stack = self._stack
    if _LITERAL.fullmatch(op) or op in _CONSTANTS:
      stack.append(_CONSTANTS.get(op, argument))
    elif op in ('EMPTY_LIST', 'EMPTY_DICT'):
      stack.append([] if op == 'EMPTY_LIST' else {})
    elif op == 'MARK':
      self._marks.append(len(stack))
    elif op.startswith('TUPLE'):
      stack.append(tuple(self._pop(int(op[5:] or 0))))
    elif op in ('APPEND', 'APPENDS'):
      items = self._pop(1 if op == 'APPEND' else 0)
      stack[-1].extend(items)
    elif op in ('SETITEM', 'SETITEMS'):
      items = self._pop(2 if op == 'SETITEM' else 0)
      if not all(isinstance(key, str) for key in items[::2]):
        raise _Refused('a key that is not a string')
      stack[-1].update(zip(items[::2], items[1::2], strict=True))
    elif op in ('MEMOIZE', 'BINPUT', 'LONG_BINPUT'):
      self._memo[len(self._memo) if op == 'MEMOIZE' else argument] = stack[-1]
    elif op in ('BINGET', 'LONG_BINGET'):
      stack.append(_shared(self._memo[argument]))
    elif op in ('GLOBAL', 'STACK_GLOBAL'):
      name = '.'.join(argument.split() if op == 'GLOBAL' else self._pop(2))
      if not _ALLOWED.fullmatch(name):
        raise _Refused(repr(name[:100]))
      stack.append(_Object(name.rsplit('.', 1)[1]))
    elif op == 'REDUCE':
      function, arguments = self._pop(2)
      stack.append(self._call(function.kind, *arguments))
    elif op == 'BUILD':
      state = stack.pop()
      self._build(stack[-1], state)
    elif op not in ('PROTO', 'FRAME', 'STOP'):
      raise _Refused(f'the opcode {op}')

  def _pop(self, count: int) -> list[Any]:
    """The last `count` items; for 0, those since the last mark."""
    start = -count if count else self._marks.pop()
    items = self._stack[start:]
    del self._stack[start:]
    return items

  def _call(self, function: str, *arguments: Any) -> Any:
    if function == 'dtype':
      if not re.fullmatch(r'b1|[iu][1248]|f[248]', arguments[0]):
        raise _Refused(f'an array of type {arguments[0][:20]!r}')
      return _Object('type', np.dtype(arguments[0]))
    if function == '_reconstruct':
      return _Object('array')
    if function == '_reconstruct_array':  # JAX's, which wraps NumPy's.
      self._build(array := _Object('array'), arguments[2])
      return array
    if function == '_frombuffer':
      if len(arguments) == 5:  # NumPy stores a transposed array as it lies in memory.
        stored = self._array(arguments[0], arguments[1], arguments[2], 'C')
        return _Object('array', stored.transpose(arguments[4]))
      return _Object('array', self._array(*arguments))
    if function == 'scalar':
      return self._array(arguments[1], arguments[0], (), 'C')[()]
    if function == 'encode':  # Protocol 2 has no bytes.
      self._charge(len(arguments[0]))
      return arguments[0].encode('latin1')
    raise _Refused(f'a call of {function}')

  def _build(self, target: _Object, state: tuple) -> None:
    if target.kind == 'type':
      target.value = target.value.newbyteorder(state[1])
    elif target.kind == 'array':
      _, shape, dtype, fortran, data = state
      target.value = self._array(data, dtype, shape, 'F' if fortran else 'C')
    else:
      raise _Refused(f'state for {target.kind}')

  def _array(self, data: bytes, dtype: _Object, shape: tuple, order: Any) -> np.ndarray:
    if dtype.kind != 'type' or not isinstance(data, bytes | bytearray):
      raise _Refused('an array of objects')
    self._charge(len(data))
    return np.frombuffer(data, dtype.value).reshape(shape, order=order).copy()

  def _charge(self, size: int) -> None:
    self._bytes_left -= size
    if self._bytes_left < 0:
      raise _Refused('the same data many times')


def _shared(value: Any) -> Any:
  """Containers that hold each other twice would double in size at each level."""
  if isinstance(value, _Object) and value.kind != 'array':
    return value
  elements = value if isinstance(value, tuple) and len(value) <= 32 else (value,)
  if all(isinstance(x, _SCALARS) for x in elements):
    return value
  raise _Refused('the same list or array twice')


def _plain(value: Any, depth: int) -> Any:
  if depth < 0:
    raise _Refused(f'containers nested over {limits.MAX_DEPTH} deep')
  if isinstance(value, _Object):
    if not isinstance(value.value, np.ndarray):
      raise _Refused(f'a bare {value.kind}')
    return value.value
  if isinstance(value, dict):
    return {key: _plain(x, depth - 1) for key, x in value.items()}
  if isinstance(value, list | tuple):
    return type(value)(_plain(x, depth - 1) for x in value)
  return value
