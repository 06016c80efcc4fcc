"""A feed-forward policy as an ONNX model: a batch of decisions for each call."""

import json
from typing import Any

import jax
import numpy as np

from acmelike.actors import EpsilonGreedyActor, FeedForwardActor
from acmelike.core import Tree
from acmelike.errors import UsageError, import_extra
from acmelike.experiment.policy import decide
from acmelike.experiment.saved_runs import SavedAgent
from acmelike.exporting import signatures
from acmelike.exporting.onnx_graph import BATCH
from acmelike.exporting.onnx_translation import translate
from acmelike.networks import PolicyNetwork


def serialize(agent: SavedAgent, about: dict[str, Any]) -> tuple[bytes, dict[str, Any]]:
  """The file's content, and `about` with all that the file says of itself."""
  onnx = import_extra('onnx', 'export')
  if signatures.has_memory(agent):
    raise UsageError(
      "This policy has memory, and only feed-forward ones go to ONNX. Export to '.jax'."
    )
  inputs = {'observation': signatures.plain(agent.spec.observations)}
  noise_names, noise_structure = [], jax.tree.structure(None)
  if agent.sample_actions:
    noise_names = _noise_names(agent.actor)
    drawn = jax.eval_shape(lambda: agent.actor.draw_noise(jax.random.key(0), ()))
    leaves, noise_structure = jax.tree.flatten(drawn)
    inputs |= dict(zip(noise_names, leaves, strict=True))
  if signatures.reads_rewards(agent):
    inputs['reward'] = jax.ShapeDtypeStruct((), np.float32)

  def policy(*values: Tree) -> jax.Array:
    given = dict(zip(inputs, values, strict=True))
    observation = signatures.restore(given['observation'], agent.spec.observations)
    noise = jax.tree.unflatten(noise_structure, [given[name] for name in noise_names])
    memory, reward = agent.actor.initial_memory(), given.get('reward', 0.0)
    return decide(agent.actor, agent.params, memory, noise, observation, reward, False)[
      0
    ]

  outputs = {'action': jax.eval_shape(policy, *inputs.values())}
  about = about | {
    'inputs': signatures.describe(inputs, BATCH),
    'outputs': signatures.describe(outputs, BATCH),
  }
  names = [row['name'] for row in about['inputs']]
  model = translate(policy, list(inputs.values()), names, 'action')
  onnx.helper.set_model_props(model, {'acmelike': json.dumps(about)})
  return model.SerializeToString(), about


def _noise_names(actor: Any) -> list[str]:
  """An input for each array of the actor's noise, named by its distribution.

  ONNX's own random operators differ between runtimes, and take no seed from the
  caller. A required input gives the same actions everywhere, and cannot be left out.
  """
  draw, policy = type(actor).draw_noise, getattr(actor, 'policy', None)
  if isinstance(policy, PolicyNetwork):
    name = 'gumbel_noise' if policy.is_discrete else 'normal_noise'
    if draw is FeedForwardActor.draw_noise:
      return [name]
    if draw is EpsilonGreedyActor.draw_noise:
      return ['uniform_noise', name]
  raise UsageError(
    f'This policy samples its actions, and ONNX cannot take the noise of a '
    f"{type(actor).__name__}. Export to '.jax'."
  )
