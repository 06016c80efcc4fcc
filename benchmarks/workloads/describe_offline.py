"""Reads an IQL recipe's settings, so that the peer follows it when it is tuned."""

import gin
import jax

from acmelike.experiment import Experiment
from acmelike.experiment.configuration import configured
from workloads import protocol


def describe(recipe: str, bindings: list[str]) -> protocol.Json:
  with configured([recipe], bindings):
    experiment = Experiment()
    loop = experiment.phase.build(experiment.load_data()).loop
    state = jax.eval_shape(loop.learner.init, jax.random.key(0))
    weights = state.policy.weights, state.value, state.critic.weights
    return {
      'batch': loop.table.batch_size,
      'sizes': gin.get_bindings('MLPTorso')['hidden_sizes'],
      'parameters': sum(x.size for x in jax.tree.leaves(weights)),
    }


if __name__ == '__main__':
  protocol.serve(describe)
