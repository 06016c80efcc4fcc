"""RL² loops take turns with their bare environment and a matrix product."""

from typing import Any

import jax
import jax.numpy as jnp

from acmelike.experiment.settings import configured_experiment
from acmelike.runs.configuration import configured
from workloads import machine, protocol

_PASSES = 4  # One to act, one forward and two back to learn.


def _prepare(files: list[str], bindings: list[str]) -> tuple[Any, Any, protocol.Json]:
  with configured(files, bindings):
    loop = configured_experiment().phase.build().loop
    state = loop.run(loop.init(jax.random.key(0)), 1)
    source, learner = loop.source, loop.learner
    one = jax.tree.map(lambda x: x[0], state.source.rollout.envs)

    def act_and_value(params: Any, critic: Any) -> Any:
      results = source.actor.select_action(params, one.memory, one.timestep, None)
      return results, learner.value_network.apply(
        critic, learner.policy.blank_features()
      )

    traced = jax.make_jaxpr(act_and_value)(loop.params(state), state.learner.critic)
  playing = state.source.rollout.envs.environment
  playing = jax.tree.map(jnp.copy, playing)

  def train(iterations: int) -> None:
    nonlocal state
    state = loop.run(state, iterations)

  @jax.jit
  def play(playing: Any, key: jax.Array) -> Any:
    def step(playing: Any, key: jax.Array) -> Any:
      actions = jax.random.randint(key, (source.num_envs,), 0, 6)
      keys = jax.random.split(key, source.num_envs)
      playing, after = jax.vmap(source.environment.step)(playing, actions, keys)
      return playing, after.observation

    return jax.lax.scan(step, playing, jax.random.split(key, source.adder.period))

  def bare(iterations: int) -> None:
    nonlocal playing
    for number in range(iterations):
      playing, _ = jax.block_until_ready(play(playing, jax.random.key(number)))

  facts = {'steps': source.steps_per_call, 'flop': _PASSES * machine.flop(traced.jaxpr)}
  return train, bare, facts | {'rates': []}


def measure(cases: list[Any], turns: int, iterations: int) -> protocol.Json:
  loops = [_prepare(*case) for case in cases]
  bare, steps = loops[0][1], iterations * loops[0][2]['steps']
  bare(1)
  results: protocol.Json = {'bare': [], 'float32': [], 'bfloat16': []}
  for _ in range(turns):
    results['bare'].append(steps / machine.seconds(bare, iterations))
    for dtype in ('float32', 'bfloat16'):
      results[dtype].append(1e9 * machine.matrix_gflops(dtype))
    for train, _, facts in loops:
      facts['rates'].append(steps / machine.seconds(train, iterations))
  return results | {'cases': [facts for *_, facts in loops]}


if __name__ == '__main__':
  protocol.serve(measure)
