"""C51 (Bellemare et al. 2017): python examples/run.py --gin_files=examples/c51.gin"""

import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np
import optax
import rlax

import acmelike
from acmelike import core
from acmelike.networks import EpsilonGreedyParams

ATOMS, ADAM = np.linspace(0, 100, 51, dtype=np.float32), optax.adam(1e-3)
MLP = hk.transform(lambda x, size: hk.nets.MLP([64, 64, size])(x))


@acmelike.component
class C51Network:
  spec: core.EnvironmentSpec

  def logits(self, weights, observations):  # [B, actions, atoms]
    size = self.spec.actions.num_values * len(ATOMS)
    return MLP.apply(weights, None, observations, size).reshape(-1, size // 51, 51)

  def action_values(self, weights, observations):  # All that the actor needs.
    return jax.nn.softmax(self.logits(weights, observations)) @ ATOMS


@acmelike.component
class C51Learner:
  policy: C51Network

  def init(self, key):
    blank = core.zeros_like_spec(self.policy.spec.observations, (1,))
    weights = MLP.init(key, blank, self.policy.spec.actions.num_values * len(ATOMS))
    return weights, weights, ADAM.init(weights)  # The second is the target network.

  def params(self, state):
    return EpsilonGreedyParams(state[0], epsilon=jnp.float32(0.1))

  def step(self, state, sample: core.Sample[core.Transition], key):
    (weights, target, optimizer), items = state, sample.data
    next_logits = self.policy.logits(target, items.next_observation)
    importance = (sample.probabilities.min() / sample.probabilities) ** 0.5

    def loss(weights):
      logits = self.policy.logits(weights, items.observation)
      losses = jax.vmap(rlax.categorical_q_learning, (None, 0, 0, 0, 0, None, 0))(
        ATOMS, logits, items.action, items.reward, items.discount, ATOMS, next_logits
      )
      return jnp.mean(importance * losses), losses

    gradient, priorities = jax.grad(loss, has_aux=True)(weights)  # Priorities: [B].
    updates, optimizer = ADAM.update(gradient, optimizer)
    weights = optax.apply_updates(weights, updates)
    target = optax.incremental_update(weights, target, 0.01)
    return (weights, target, optimizer), {'loss': priorities.mean()}, priorities
