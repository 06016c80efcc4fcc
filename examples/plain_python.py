"""PPO, put together without gin: python examples/plain_python.py"""

import jax

from acmelike import (
  actors,
  adders,
  core,
  environments,
  learners,
  networks,
  replay,
  sources,
)
from acmelike.loop import Loop


def main() -> None:
  environment = environments.make_environment('CartPole')
  policy = networks.PolicyNetwork(core.make_environment_spec(environment))
  source = sources.EnvironmentSource(
    environment, actors.FeedForwardActor(policy), adders.SequenceAdder(128), num_envs=4
  )
  learner = learners.PPOLearner(policy, num_updates=200, normalize_rewards=True)
  loop = Loop(source, replay.Queue(), learner)

  state = loop.init(jax.random.key(0))
  for _ in range(4):
    state, metrics = loop.report(loop.run(state, iterations=50))
    print(f'step {loop.counts(state).steps:,}: return {metrics["train/return"]:.0f}')


if __name__ == '__main__':
  main()
