"""Where a run's parts are."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from acmelike.loop import Loop

T = TypeVar('T')


class Placement:
  """In this process, on one device. Subclasses spread the parts further."""

  @property
  def leads(self) -> bool:
    """Whether this process is the one that evaluates, reports and saves."""
    return True

  def start(self) -> None:
    """Call it before JAX first uses a device."""

  def place(self, loop: Loop) -> Loop:
    """A loop that does the same, here."""
    return loop

  def make_judge(self, make: Callable[[], T], method: str) -> T:
    """`make()`, whose `method` is what takes the time in an evaluation."""
    return make()

  def follow(self, loops: Sequence[Loop]) -> None:
    """What a process that does not lead does in place of training."""

  def close(self) -> None:
    """Ends whatever it started."""
