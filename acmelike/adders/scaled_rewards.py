"""An adder that changes the rewards which another one sees."""

from acmelike.components import Positive, component
from acmelike.core import Adder, Items, Key, Step, Tree, Wrapper


@component
class ScaledRewards(Wrapper):
  """Gives `adder` the rewards `scale * reward + shift`. Reported returns stay raw."""

  adder: Adder
  scale: Positive = 1.0
  shift: float = 0.0

  @property
  def period(self) -> int:
    return self.adder.period

  def init(self, step_spec: Step) -> Tree:
    return self.adder.init(step_spec)

  def add(self, state: Tree, steps: Step, *key: Key) -> tuple[Tree, Items]:
    reward = self.scale * steps.reward + self.shift
    return self.adder.add(state, steps._replace(reward=reward), *key)
