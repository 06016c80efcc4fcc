"""An adder whose items say how their episodes went on."""

import jax
import jax.numpy as jnp

from acmelike.adders.drops import with_drops_marked
from acmelike.components import Count, component
from acmelike.core import Adder, Items, Key, Step, Tree, Wrapper, costs, zeros_like_spec
from acmelike.core.spending import Outlook


@component
class OutlookAdder(Wrapper):
  """Holds steps back until their episode has ended, and then gives `adder` each
  observation as a pair, with its `Outlook`. Nothing follows an episode's end. One that
  was dropped has no outlook, so all its steps become padding.

  Attributes:
    full_length: of an episode. The rest of one that terminates sooner counts as
      steps that cost nothing.
  """

  adder: Adder
  full_length: Count

  @property
  def period(self) -> int:
    return self.adder.period

  def init(self, step_spec: Step) -> Tree:
    waiting = zeros_like_spec(step_spec._replace(extras=()), (self.full_length,))
    one = jax.eval_shape(
      lambda: jax.tree.map(lambda x: x[0], self._with_outlooks(waiting))
    )
    return waiting, self.adder.init(one)

  def inner_state(self, state: Tree) -> Tree:
    return state[1]

  def outer_state(self, state: Tree, inner: Tree) -> Tree:
    return state[0], inner

  def add(self, state: Tree, steps: Step, *key: Key) -> tuple[Tree, Items]:
    count, new = len(steps.reward), steps._replace(extras=())
    stream = jax.tree.map(lambda *x: jnp.concatenate(x), state[0], new)
    stream = _without_dropped(with_drops_marked(stream))
    ready = jax.tree.map(lambda x: x[:count], self._with_outlooks(stream))
    inner, items = self.adder.add(state[1], ready, *key)
    return (jax.tree.map(lambda x: x[count:], stream), inner), items

  def _with_outlooks(self, steps: Step) -> Step:
    length = steps.episode.length
    # By the episode's own count, as in `NStepAdder`.
    goes_on = jnp.append(length[1:] == length[:-1] + 1, False)
    unused = jnp.maximum(self.full_length - length, 0)
    span = 1.0 + steps.last * (steps.discount == 0) * unused
    own = Outlook(span.astype(jnp.float32), costs.stack(steps.cost))

    def add_later(later: Outlook, step: Tree) -> tuple[Outlook, Outlook]:
      sums = jax.tree.map(lambda x, y: x + step[1] * y, step[0], later)
      return sums, sums

    nothing = jax.tree.map(lambda x: jnp.zeros_like(x[0]), own)
    ahead = jax.lax.scan(add_later, nothing, (own, goes_on), reverse=True)[1]
    return steps._replace(
      observation=(steps.observation, ahead),
      next_observation=(steps.next_observation, jax.tree.map(jnp.subtract, ahead, own)),
      discount=steps.discount * ~steps.last,
    )


def _without_dropped(steps: Step) -> Step:
  length, dropped = steps.episode.length, steps.episode.dropped
  if dropped is None:
    return steps
  indices = jnp.arange(len(length))
  ends = jax.lax.cummin(jnp.where(steps.last, indices, indices[-1]), reverse=True)
  length = jnp.where(dropped[ends], 0, length)
  return steps._replace(episode=steps.episode._replace(length=length))
