"""d3rlpy's IQL or TD3+BC on a flat HDF5 file, with a recipe's networks and batch."""

import d3rlpy
import h5py
import torch

from workloads import protocol

_STRETCHES = 5


def train(
  path: str, settings: protocol.Json, iterations: int, threads: int
) -> protocol.Json:
  torch.set_num_threads(threads)
  torch.distributions.Distribution.set_default_validate_args(False)  # It is faster so.
  with h5py.File(path) as file:
    dataset = d3rlpy.dataset.MDPDataset(**{name: file[name][:] for name in file})
  torso = d3rlpy.models.VectorEncoderFactory(settings['policy_sizes'], 'relu')
  rows, is_iql = settings['replay_batch'], settings['agent'] == 'IQL'
  # Ours also standardises observations; that is left out here, in its favour.
  shared = {'actor_encoder_factory': torso, 'critic_encoder_factory': torso}
  if is_iql:
    config = d3rlpy.algos.IQLConfig(rows, value_encoder_factory=torso, **shared)
  else:
    config = d3rlpy.algos.TD3PlusBCConfig(rows, **shared)
  agent = config.create(device='cpu:0')
  agent.build_with_dataset(dataset)
  stopwatch = protocol.Stopwatch()
  for _ in range(_STRETCHES):
    for _ in range(iterations // _STRETCHES):  # What `fit` does, without its logging.
      agent.update(dataset.sample_transition_batch(rows))
    stopwatch.mark(agent.grad_step)
  modules = agent.impl.modules
  networks = [
    modules.policy,
    modules.q_funcs,
    *([modules.value_func] if is_iql else []),
  ]
  parameters = sum(x.numel() for net in networks for x in net.parameters())
  return {
    'steps': 0,
    'gradient_steps': agent.grad_step,
    # Our TD3+BC also has a spread for each action, which it does not train.
    'parameters': parameters + (0 if is_iql else agent.action_size),
    'rate': stopwatch.steady_rate(),
  }


if __name__ == '__main__':
  protocol.serve(train)
