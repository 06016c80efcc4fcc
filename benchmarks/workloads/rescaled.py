"""A built-in task whose rewards are in another unit."""

from typing import Any

from acmelike import component, core, environments


def _rescaled(step: tuple[Any, core.TimeStep], scale: float) -> tuple[Any, Any]:
  state, timestep = step
  return state, timestep._replace(reward=scale * timestep.reward)


@component
class RescaledCartPole(environments.CartPole):
  scale: float = 1.0

  def step(self, *arguments: Any) -> Any:
    return _rescaled(super().step(*arguments), self.scale)


@component
class RescaledPendulum(environments.Pendulum):
  scale: float = 1.0

  def step(self, *arguments: Any) -> Any:
    return _rescaled(super().step(*arguments), self.scale)
