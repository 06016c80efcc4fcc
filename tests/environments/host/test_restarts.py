"""Simulators that fail are built anew, while restarts are left."""

import sys

import jax
import numpy as np
import pytest

from acmelike.core.restarts import Restarted
from acmelike.environments import make_environment
from acmelike.errors import DivergenceError, SimulatorError, UsageError

pytest.importorskip('gymnasium')

from tests.environments.host import fakes, glitchy

SOUND, BREAKS = 0.0, -0.75


def step(simulators, *actions):
  return simulators.step(np.array(actions)[:, None])


def restarted(simulators, *actions):
  with pytest.raises(Restarted) as caught:
    step(simulators, *actions)
  return caught.value


@pytest.mark.parametrize(
  ('fault', 'options', 'lost', 'words'),
  [
    ('raise', {}, [2], 'The cable is loose'),
    ('nan', {}, [2], 'NaN in its observation (environment 2)'),
    ('nan reward', {}, [2], 'NaN in its reward'),
    ('hang', {'timeout_seconds': 0.3}, [0, 1, 2], 'hung'),
    ('raise', {'num_workers': 2}, [2], 'The cable is loose'),
    ('exit', {'num_workers': 2}, [1, 2], 'status 7'),
    ('raise', {'python': sys.executable}, [2], 'The cable is loose'),
    ('exit', {'python': sys.executable}, [0, 1, 2], 'status 7'),
  ],
)
def test_only_the_failed_begin_again_and_take_the_step(
  start, capsys, fault, options, lost, words
):
  options = {'num_workers': 0, 'kwargs': {'faults': [fault]}} | options
  environment = make_environment(glitchy.NAME, max_restarts=1, **options)
  simulators = start(environment, 3)
  first = simulators.reset()
  step(simulators, SOUND, SOUND, SOUND)
  found = restarted(simulators, SOUND, SOUND, BREAKS)
  assert np.flatnonzero(found.dropped).tolist() == lost
  assert (found.observations[lost, 1] == 0).all()
  timestep, _ = step(simulators, SOUND, SOUND, SOUND)
  assert timestep.observation[:, 1].tolist() == np.where(found.dropped, 1, 2).tolist()
  assert ((timestep.observation[:, 0] != first[:, 0]) == found.dropped).all()
  assert timestep.mid().all() and (timestep.reward == 1).all()
  later, _ = step(simulators, SOUND, SOUND, SOUND)
  assert (later.observation[:, 1] == timestep.observation[:, 1] + 1).all()
  [restart] = environment.restarts.made
  assert words in restart.cause and restart.dropped_episodes == len(lost)
  assert 'Restart 1 of 1' in (said := capsys.readouterr().err) and words in said


def test_the_error_comes_with_the_count_once_all_simulators_have_spent_the_budget(
  start,
):
  environment = make_environment(
    glitchy.NAME, {'faults': ['raise']}, num_workers=0, max_restarts=2
  )
  for simulators in start(environment), start(environment):
    simulators.reset()
    restarted(simulators, BREAKS)
  words = r"(?s)Glitchy-v0' raised.*cable is loose.*2 made, and .*max_restarts = 2"
  with pytest.raises(SimulatorError, match=words):
    step(simulators, BREAKS)
  with pytest.raises(SimulatorError, match='closed'):
    simulators.reset()


def test_failures_in_resets_drop_nothing_whatever_the_number_of_workers(start):
  def play(num_workers):
    environment = make_environment(
      glitchy.NAME, {'in_reset': 0.4}, num_workers=num_workers, max_restarts=99
    )
    simulators = start(environment, 4)
    seen = [simulators.reset(), *(step(simulators, *[SOUND] * 4) for _ in range(15))]
    assert environment.restarts.metrics()['simulator/restarts'] > 3
    assert environment.restarts.metrics()['simulator/dropped_episodes'] == 0
    return seen

  seen = play(0)
  for t, (timestep, observations) in enumerate(seen[1:], 1):
    assert (timestep.reward == 1).all() and (timestep.last() == (t % 5 == 0)).all()
    assert (timestep.observation[:, 1] == (t - 1) % 5 + 1).all()
    assert (observations[:, 1] == t % 5).all()
  jax.tree.map(np.testing.assert_array_equal, seen, play(1))


def test_a_simulator_that_cannot_be_built_again_spends_the_budget(start):
  built = []

  def factory(licence):
    built.append(licence)
    assert len(built) < 3, 'no licence'
    return glitchy.Glitchy(['raise'])

  simulators = start(factory, kwargs={'licence': 1}, max_restarts=3)
  simulators.reset()
  with pytest.raises(SimulatorError, match=r'(?s)no licence.*3 made'):
    step(simulators, BREAKS)


def test_a_policy_that_diverged_spends_none(start):
  environment = make_environment(fakes.Walk, num_workers=0, max_restarts=5)
  simulators = start(environment)
  simulators.reset()
  with pytest.raises(DivergenceError):
    step(simulators, np.nan)
  assert not environment.restarts.made


@pytest.mark.parametrize(('fault', 'lost'), [('nan', [1]), ('raise', [0, 1, 2])])
def test_envpool_resets_one_for_a_nan_and_is_built_anew_for_an_error(
  start, fault, lost
):
  pytest.importorskip('envpool')

  def cost(observation, action, next_observation, info):
    if action[0] == BREAKS:
      return np.nan if fault == 'nan' else 1 / 0
    return float(info['elapsed_step'])

  simulators = start('envpool:Pendulum-v1', 3, cost_fn=cost, max_restarts=1)
  simulators.reset()
  step(simulators, SOUND, SOUND, SOUND)
  found = restarted(simulators, SOUND, BREAKS, SOUND)
  assert np.flatnonzero(found.dropped).tolist() == lost
  for elapsed in (1, 2):
    timestep, _ = step(simulators, SOUND, SOUND, SOUND)
    assert timestep.cost.tolist() == (elapsed + ~found.dropped).tolist()
    assert (timestep.reward < 0).all()


@pytest.mark.parametrize('value', [-1, 0.5, 'many'])
def test_the_budget_must_be_a_count(value):
  with pytest.raises(UsageError, match=r'make_environment\.max_restarts'):
    make_environment(glitchy.NAME, max_restarts=value)
