"""rlax, imported at first use, so that a mistake is reported a second sooner."""

from typing import Any

import jax


def __getattr__(name: str) -> Any:
  if name.startswith('_'):
    raise AttributeError(name)
  with jax.ensure_compile_time_eval():  # Or its constants would belong to some trace.
    import rlax
  return getattr(rlax, name)
