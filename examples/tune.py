"""Mends a poor learning rate, with the `tune` extra: python examples/tune.py"""

import acmelike

study = acmelike.tune(
  'gin/a2c.gin',
  'runs/tune',
  gin_bindings=['STEPS=1e5', 'policy/Optimizer.learning_rate=1e-5'],
  ranges=['policy/Optimizer.learning_rate=log(1e-4, 3e-2)'],
  trials=4,
  fresh_seeds=1,  # So that it is quick. The default, 5, can show a difference.
)
print('The winner:', study['winner']['values'], 'in', study['winner']['gin_file'])
for side in ('untuned', 'winner'):
  print(f'On a fresh seed, {side}: {study["confirmation"][side]["mean"]:.0f}')
print('The report:', study['report'])
