"""OmniSafe's CPO on SafetyHopperVelocity-v1, with a recipe's settings."""

import csv
import pathlib

import omnisafe

from workloads import protocol


def train(
  settings: protocol.Json,
  iterations: int,
  threads: int | None = None,
  envs: int | None = None,
) -> protocol.Json:
  """`threads` and `envs` are OmniSafe's own defaults, unless they are given."""
  chosen = {'torch_threads': threads, 'vector_env_nums': envs}
  clip, activation = settings['max_gradient_norm'], settings['activation']
  agent = omnisafe.Agent(
    'CPO',
    'SafetyHopperVelocity-v1',
    custom_cfgs={
      'train_cfgs': {
        'total_steps': iterations * settings['batch'],
        **{name: value for name, value in chosen.items() if value},
      },
      'algo_cfgs': {
        'steps_per_epoch': settings['batch'],
        # In its CPO, these two apply to the critics alone.
        'update_iters': settings['epochs'],
        'batch_size': settings['batch'] // settings['minibatches'],
        'use_critic_norm': False,
        'use_max_grad_norm': bool(clip),
        **({'max_grad_norm': float(clip)} if clip else {}),
        'obs_normalize': settings['normalize_observations'],
        'gamma': settings['discount'],
        'lam': settings['lambda'],
        'lam_c': settings['lambda'],
        'cost_limit': float(settings['cost_limit']),
        'target_kl': settings['max_kl'],
        'cg_iters': settings['cg_iterations'],
        'cg_damping': settings['cg_damping'],
        'fvp_sample_freq': round(1 / settings['fisher_fraction']),
      },
      'model_cfgs': {
        'actor': {'hidden_sizes': settings['policy_sizes'], 'activation': activation},
        'critic': {
          'hidden_sizes': settings['value_sizes'],
          'activation': activation,
          'lr': settings['learning_rate'],
        },
      },
      'logger_cfgs': {'use_wandb': False, 'use_tensorboard': False, 'log_dir': 'runs'},
    },
  )
  agent.agent.learn()  # `agent.learn` would go on to set up plotting.
  (path,) = pathlib.Path('runs').rglob('progress.csv')
  rows = list(csv.DictReader(path.read_text().splitlines()))
  networks = agent.agent._actor_critic
  adam = next(iter(networks.cost_critic_optimizer.state.values()))
  return {
    'steps': int(float(rows[-1]['TotalEnvSteps'])),
    'gradient_steps': int(adam['step']),
    'parameters': sum(x.numel() for x in networks.parameters()),
    'rate': protocol.steady([float(row['Time/FPS']) for row in rows]),
    'threads': agent.cfgs.train_cfgs.torch_threads,
    'envs': agent.cfgs.train_cfgs.vector_env_nums,
  }


if __name__ == '__main__':
  protocol.serve(train)
