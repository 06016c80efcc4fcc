"""d3rlpy's IQL on a flat HDF5 file, with a recipe's networks and batch."""

import d3rlpy
import h5py
import torch

from workloads import protocol


def train(
  path: str, settings: protocol.Json, stretches: int, length: int, threads: int
) -> protocol.Json:
  torch.set_num_threads(threads)
  torch.distributions.Distribution.set_default_validate_args(False)  # It is faster so.
  with h5py.File(path) as file:
    dataset = d3rlpy.dataset.MDPDataset(**{name: file[name][:] for name in file})
  torso = d3rlpy.models.VectorEncoderFactory(settings['sizes'], activation='relu')
  # Ours also standardises observations; that is left out here, in its favour.
  iql = d3rlpy.algos.IQLConfig(
    batch_size=settings['batch'],
    actor_encoder_factory=torso,
    critic_encoder_factory=torso,
    value_encoder_factory=torso,
  ).create(device='cpu:0')
  iql.build_with_dataset(dataset)
  stopwatch = protocol.Stopwatch()
  for _ in range(stretches):
    for _ in range(length):  # What `fit` does, without its logging.
      iql.update(dataset.sample_transition_batch(settings['batch']))
    stopwatch.mark(iql.grad_step)
  modules = iql.impl.modules
  networks = modules.policy, modules.value_func, modules.q_funcs
  return {
    'updates': iql.grad_step,
    'parameters': sum(x.numel() for net in networks for x in net.parameters()),
    'rate': stopwatch.steady_rate(),
  }


if __name__ == '__main__':
  protocol.serve(train)
