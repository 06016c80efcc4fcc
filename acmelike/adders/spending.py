"""An adder whose items hold the observations that a `SpendingActor` made."""

import jax

from acmelike.components import component
from acmelike.core import Adder, Items, Key, Step, Tree, Wrapper, costs, spending


@component
class SpendingAdder(Wrapper):
  """Adds the episode's costs so far to each observation that `adder` gets."""

  adder: Adder
  limits: costs.Limits

  @property
  def period(self) -> int:
    return self.adder.period

  def init(self, step_spec: Step) -> Tree:
    return self.adder.init(jax.eval_shape(self._observed, step_spec))

  def add(self, state: Tree, steps: Step, *key: Key) -> tuple[Tree, Items]:
    return self.adder.add(state, self._observed(steps), *key)

  def _observed(self, steps: Step) -> Step:
    return spending.observe_steps(steps, steps.extras['spent'], self.limits)
