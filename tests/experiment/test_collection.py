import minari
import numpy as np
import pytest

from acmelike.datasets.environment_names import from_minari
from acmelike.datasets.reading import read_episodes
from acmelike.environments.registry import _PREFIXES
from acmelike.errors import UsageError
from acmelike.experiment.collection import _changed_settings, collect
from acmelike.runs.configuration import configured


def test_a_runs_policy_with_its_costs(finished, tmp_path, capsys):
  summary = collect(finished, tmp_path / 'walk', episodes=20)
  out, err = capsys.readouterr()
  assert not out and '20/20 episodes' in err
  data = read_episodes(tmp_path / 'walk')
  assert summary['return'] == data.returns.mean() and summary['episodes'] == 20
  assert summary['cost'] == data.costs.sum() / 20
  x = np.delete(data.observations[:, 0], data.starts + np.arange(20))
  np.testing.assert_array_equal(data.costs, x > 0)
  np.testing.assert_array_equal(data.terminated, abs(x[data.lengths.cumsum() - 1]) == 3)
  assert len(set(data.returns)) > 1  # The run evaluates with sampled actions.

  assert not collect(finished, tmp_path / 'mode', episodes=20, sample_actions=False)[
    'return_std'
  ]
  with pytest.raises(UsageError, match='observations of shape'):
    collect(finished, tmp_path / 'other', env='Pendulum')
  with pytest.raises(UsageError, match='no safe policy'):
    collect(finished, tmp_path / 'other', safe=True)


def test_random_play_on_the_host_is_seeded_and_recoverable(tmp_path):
  def record(name, seed):
    collect('random', tmp_path / name, steps=90, env='gymnasium:CartPole-v1', seed=seed)
    return read_episodes(tmp_path / name)

  first, again, other = record('a', 0), record('b', 0), record('c', 1)
  assert len(first.rewards) == 90 and first.environment == 'gymnasium:CartPole-v1'
  np.testing.assert_array_equal(first.observations, again.observations)
  assert (first.observations[0] != other.observations[0]).all()
  dataset = minari.MinariDataset(tmp_path / 'a' / 'data')
  simulator = dataset.recover_environment()
  assert simulator.spec.max_episode_steps == 500
  assert simulator.action_space == dataset.action_space
  episode = dataset[0]
  simulator.reset()
  simulator.unwrapped.state = episode.observations[-2]
  final, _, terminated, _, _ = simulator.step(episode.actions[-1])
  np.testing.assert_allclose(final, episode.observations[-1], atol=1e-5)
  assert terminated and episode.terminations[-1]


@pytest.mark.parametrize(
  ('policy', 'options', 'message'),
  [
    ('random', {}, 'needs an environment'),
    ('random', {'env': 'Pendulum', 'safe': True}, 'Only a run'),
    ('random', {'env': 'Pendulum', 'sample_actions': False}, 'always samples'),
    ('random', {'env': 'Pendulum', 'seed': -1}, 'seed must be'),
    ('nowhere', {}, 'does not exist'),
    (__file__, {}, 'damaged'),
  ],
)
def test_bad_input(tmp_path, policy, options, message):
  with pytest.raises(UsageError, match=message):
    collect(policy, tmp_path / 'data', **options)
  assert not list(tmp_path.iterdir())


@pytest.mark.parametrize('prefix', [*_PREFIXES, 'velocity:envpool:'])
def test_a_dataset_may_name_an_environment_of_any_kind(prefix):
  name = f'{prefix}Task-v5'
  assert from_minari({'acmelike_environment': name}) == (name, [])


def test_what_is_collected_says_what_was_changed_in_its_environment():
  with configured([], ['Pendulum.gravity = 2', 'Pendulum.dt = 0.05']):
    changed = _changed_settings(
      {'name': 'Pendulum', 'action_repeat': 2, 'kwargs': None}
    )
  assert changed == 'make_environment.action_repeat = 2, Pendulum.gravity = 2'
  assert changed in from_minari({'acmelike_environment_settings': changed})[1][0]


def test_the_destination_is_checked_first(tmp_path):
  with pytest.raises(UsageError, match='exists already'):
    collect('nowhere', tmp_path)


def test_a_real_behaviour_policy(real_data, tmp_path):
  path = real_data / 'd4rl' / 'hopper_medium-v2.hdf5'
  summary = collect(path, tmp_path / 'hopper', episodes=3)
  assert summary['environment'] == 'd4rl:hopper' and summary['return'] > 800
  door = collect(path.with_name('door-expert-v1.hdf5'), tmp_path / 'door', episodes=2)
  assert door['return'] > 1400
  with pytest.raises(UsageError, match='takes 11 numbers'):
    collect(path, tmp_path / 'other', env='Pendulum')
