"""N-step transitions."""

import jax
import jax.numpy as jnp
import numpy as np

from acmelike.components import Count, Fraction, component
from acmelike.core import Items, Step, Transition, zeros_like_spec


@component
class NStepAdder:
  """Makes one `Transition` for each step, over `n` steps or to its episode's end.

  The discount factor is applied here alone: learners take it from the items. An item
  appears `n - 1` steps after its first step.

  Attributes:
    n: the most steps in a transition.
    discount: the factor for each step, which the environment's own multiplies.
    period: the steps that a source takes at once, in each parallel environment.
  """

  n: Count = 1
  discount: Fraction = 0.99
  period: Count = 1

  def init(self, step_spec: Step) -> Step:
    """The state is the `n - 1` latest steps, at first padding."""
    return zeros_like_spec(step_spec._replace(extras=()), (self.n - 1,))

  def add(self, state: Step, steps: Step) -> tuple[Step, Items[Transition]]:
    count, ahead = len(steps.reward), np.arange(self.n)
    stream = jax.tree.map(
      lambda *x: jnp.concatenate(x), state, steps._replace(extras=())
    )
    windows = np.arange(count)[:, None] + ahead  # [T, n]
    # By the episode's own count, not by `last`: a simulator that restarts when a run
    # resumes leaves an episode that never ended.
    length = stream.episode.length[windows]
    inside = jnp.cumprod(length == length[:, :1] + ahead, axis=1).astype(bool)
    factors = jnp.where(inside, self.discount * stream.discount[windows], 1)
    after = jnp.cumprod(factors, axis=1)
    before = jnp.concatenate([jnp.ones((count, 1)), after[:, :-1]], axis=1)
    ends = windows[:, 0] + inside.sum(axis=1) - 1
    transitions = Transition(
      observation=jax.tree.map(lambda x: x[:count], stream.observation),
      action=jax.tree.map(lambda x: x[:count], stream.action),
      reward=jnp.sum(before * stream.reward[windows], axis=1, where=inside),
      cost=jax.tree.map(
        lambda x: jnp.sum(before * x[windows], axis=1, where=inside), stream.cost
      ),
      discount=after[:, -1],
      next_observation=jax.tree.map(lambda x: x[ends], stream.next_observation),
    )
    recent = jax.tree.map(lambda x: x[count:], stream)
    return recent, Items(transitions, valid=length[:, 0] > 0)
