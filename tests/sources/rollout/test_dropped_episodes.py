"""What adders, learners, metrics and datasets get when simulators are restarted."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from acmelike import adders, core
from acmelike.actors import RandomActor
from acmelike.core.costs import Limits
from acmelike.core.trees import take
from acmelike.environments import make_environment
from acmelike.learners.common import trajectories
from acmelike.learners.common.advantages import GAE
from acmelike.learners.common.constraints import Constraints
from acmelike.sources import EnvironmentSource
from acmelike.sources.rollout.recording import record_episodes

pytest.importorskip('gymnasium')

from tests.environments.host import glitchy
from tests.environments.host.glitchy import LENGTH

KEY = jax.random.key(0)


class Counting(RandomActor):
  def initial_memory(self):
    return jnp.int32(0)

  def select_action(self, params, memory, timestep, noise):
    action, _, _ = super().select_action(params, (), timestep, noise)
    return action, {'count': memory}, memory + 1


def setting(name=glitchy.NAME, kwargs=(('rate', 0.4), ('in_reset', 0.1))):
  environment = make_environment(name, dict(kwargs), num_workers=0, max_restarts=999)
  return environment, Counting(core.make_environment_spec(environment))


def produce(adder, calls):
  environment, actor = setting()
  source = EnvironmentSource(environment, actor, adder, 3, Limits(4))
  state, outputs = source.init(KEY, ()), []
  for key in jax.random.split(KEY, calls):
    state, *output = source.produce(state, (), key)
    outputs.append(output)
  source.close()
  assert environment.restarts.metrics()['simulator/dropped_episodes'] > 10
  spec = source.output_spec(())
  assert jax.tree.structure(spec) == jax.tree.structure(tuple(output))
  items, metrics = zip(*outputs, strict=True)
  items = jax.tree.map(lambda *x: np.concatenate(x), *items)
  return take(items.data, items.valid), jax.tree.map(lambda *x: sum(x), *metrics)


@pytest.fixture(scope='module')
def sequences():
  return produce(adders.SequenceAdder(6, overlap=2), 20)


def test_sequences_hold_only_real_steps_and_no_return_runs_past_a_drop(sequences):
  steps, _ = sequences
  assert (steps.next_observation - steps.observation == [0, 1, 0]).all()
  number, taken, doom = np.moveaxis(steps.next_observation, -1, 0)
  assert (taken != doom).all() and (steps.reward == 1).all()
  np.testing.assert_array_equal(steps.discount == 0, taken == LENGTH)
  np.testing.assert_array_equal(steps.completes(), taken == LENGTH)
  np.testing.assert_array_equal(steps.last[:, :-1], number[:, 1:] != number[:, :-1])
  np.testing.assert_array_equal(
    steps.episode.dropped[:, :-1], (taken + 1 == doom)[:, :-1]
  )
  for so_far in *steps.episode[:3], steps.extras['count'] + 1:
    np.testing.assert_array_equal(so_far, taken)


def test_a_dropped_episode_is_in_no_metric_of_episodes(sequences):
  steps, metrics = sequences
  for name in ('return', 'cost', 'length'):
    assert metrics[name].total == LENGTH * metrics[name].count > 0
  over = metrics['train/share_over_limit']
  assert over.total == over.count == metrics['episodes'].value
  constraints = Constraints(Limits(4), 10)
  assert constraints.measure(constraints.init(), steps, 0.0)[0].mean == LENGTH


@pytest.mark.parametrize(
  'estimator',
  [GAE(0.5), GAE(1.0), GAE(1.0, exact_up_to=9), GAE(values_last_state=False)],
)
def test_values_bootstrap_at_a_drop_however_a_time_limit_is_treated(
  sequences, estimator
):
  steps = sequences[0]
  flat = jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), steps._replace(extras=()))
  batch = trajectories.TrajectoryBatch(
    steps, flat, flat.observation, flat.next_observation
  )
  found = trajectories.estimate(estimator, lambda x: 10 * x[:, 1], batch, steps.reward)
  dropped = flat.episode.dropped
  wanted = 1 + estimator.discount * 10 * flat.next_observation[dropped, 1]
  np.testing.assert_allclose(found.targets[dropped], wanted, rtol=1e-5)


def test_an_n_step_transition_ends_before_the_failure_and_bootstraps():
  items, _ = produce(adders.NStepAdder(3, 0.5, period=2), 40)
  number, taken, doom = items.next_observation.T
  span = taken - items.observation[:, 1]
  assert (number == items.observation[:, 0]).all() and (taken != doom).all()
  assert ((span == 3) | (taken == LENGTH) | (taken + 1 == doom)).all()
  np.testing.assert_allclose(items.reward, 2 * (1 - 0.5**span))
  np.testing.assert_allclose(items.discount, 0.5**span * (taken < LENGTH))


def test_a_dropped_episode_has_no_outlook():
  items, _ = produce(adders.OutlookAdder(adders.NStepAdder(period=2), LENGTH), 40)
  seen, outlook = items.observation
  assert len(seen) > 100 and not seen[:, 2].any()
  np.testing.assert_array_equal(outlook.cost[:, 0], LENGTH - seen[:, 1])


def test_the_action_that_broke_a_simulator_is_drawn_anew():
  class Brittle(glitchy.Glitchy):
    def step(self, action):
      return self.fail('raise') if action[0] > 0.5 else super().step(action)

  environment, actor = setting(Brittle, ())
  source = EnvironmentSource(environment, actor, adders.SequenceAdder(30), 2)
  _, items, _ = source.produce(source.init(KEY, ()), (), KEY)
  source.close()
  assert environment.restarts.made and (items.data.action <= 0.5).all()


@pytest.mark.parametrize('amount', [{'episodes': 40}, {'steps': 203}])
def test_a_recording_leaves_dropped_episodes_out_and_is_full(amount):
  environment, actor = setting()
  found = record_episodes(environment, actor, (), KEY, **amount)
  assert environment.restarts.made
  assert found.lengths.tolist() == [LENGTH] * 40 + [3] * ('steps' in amount)
  assert found.terminated.sum() == 40 and not found.observations[:, 2].any()
  assert found.observations[:, 1].tolist() == [
    t for n in found.lengths for t in range(n + 1)
  ]
