import h5py
import jax
import numpy as np
import pytest
from dm_env import specs

from acmelike import core
from acmelike.actors import D4RLActor
from acmelike.datasets.formats.d4rl_policy import read_d4rl_policy
from acmelike.errors import UsageError


def act(path, observation, noise=None):
  stored = read_d4rl_policy(path)
  actions = specs.BoundedArray((stored.action_size,), np.float32, -1, 1)
  spec = core.EnvironmentSpec((), actions)
  actor = D4RLActor(spec, stored.nonlinearity, stored.distribution)
  select = jax.jit(actor.select_action)
  return select(stored.params, (), core.restart(observation), noise)[0]


def write_policy(path, **changes):
  content = {
    'nonlinearity': b'relu',
    'output_distribution': b'tanh_gaussian',
    'fc0/weight': [[1.0, 0, 0], [0, -1, 0]],
    'fc0/bias': [0.0, 0],
    'last_fc/weight': [[0.5, 1.0]],
    'last_fc/bias': [0.1],
    'last_fc_log_std/weight': [[0.0, 0]],
    'last_fc_log_std/bias': [np.log(0.25)],
  }
  with h5py.File(path, 'w') as file:
    for name, value in (content | changes).items():
      if value is not None:
        file[f'metadata/policy/{name}'] = value
  return path


def test_an_action_by_hand(tmp_path):
  action = act(write_policy(tmp_path / 'p.hdf5'), np.ones(3), np.array([2.0]))
  np.testing.assert_allclose(action, [np.tanh(0.6 + 0.25 * 2)], rtol=1e-5)


def test_a_log_std_layer_that_repeats_the_mean_gives_way_to_the_logged_one(tmp_path):
  path = write_policy(tmp_path / 'p.hdf5', **{'last_fc_log_std/weight': [[0.5, 1.0]]})
  with pytest.raises(UsageError, match='repeats last_fc'):
    read_d4rl_policy(path)
  with h5py.File(path, 'a') as file:
    file['infos/action_log_std'] = np.log([[0.1], [0.1]])
  action = act(path, np.ones(3), np.array([2.0]))
  np.testing.assert_allclose(action, [np.tanh(0.6 + 0.1 * 2)], rtol=1e-5)


@pytest.mark.parametrize(
  ('name', 'value', 'message'),
  [
    ('fc0/weight', None, 'holds no behaviour policy'),
    ('last_fc/bias', None, 'missing'),
    ('fc0/bias', [0.0, np.nan], 'NaN'),
    ('last_fc/weight', [[1.0, 2, 3]], 'does not fit'),
    ('nonlinearity', b'swish', 'must be one of'),
    ('fc0/bias', h5py.ExternalLink('other.hdf5', 'x'), 'link'),
    ('fc0/bias', np.broadcast_to(0.0, 2**21 + 1), 'too much'),
  ],
)
def test_bad_policies(tmp_path, name, value, message):
  with pytest.raises(UsageError, match=message):
    read_d4rl_policy(write_policy(tmp_path / 'p.hdf5', **{name: value}))


@pytest.mark.parametrize(
  ('name', 'column'), [('expert', 'infos/action_mean'), ('cloned', 'actions')]
)
def test_the_door_policies_give_their_stored_actions(real_data, name, column):
  path = real_data / 'd4rl' / f'door-{name}-v1.hdf5'
  with h5py.File(path) as file:
    observations, expected = file['observations'][:50], file[column][:50]
  np.testing.assert_allclose(act(path, observations), expected.clip(-1, 1), atol=1e-4)
