"""What 'brax:…' and 'playground:…' make of a task."""

import subprocess

import gin
import jax
import numpy as np
import pytest

playground = pytest.importorskip('mujoco_playground')

from brax import envs  # noqa: E402
from mujoco_playground._src import mjx_env  # noqa: E402

import acmelike  # noqa: E402
from acmelike.config import state  # noqa: E402
from acmelike.core.traits import EnvironmentTraits  # noqa: E402
from acmelike.environments import make_environment  # noqa: E402
from acmelike.errors import DivergenceError, UsageError  # noqa: E402
from tests import commands  # noqa: E402
from tests.environments.physics import fakes  # noqa: E402
from tests.environments.rollouts import KEY, reset_many, roll_out  # noqa: E402

ACTION = np.zeros(1, np.float32)


@pytest.fixture(autouse=True)
def _registered(monkeypatch):
  monkeypatch.setitem(envs._envs, 'walk', fakes.Walk)
  suite = playground.dm_control_suite
  monkeypatch.setitem(suite._envs, 'Still', fakes.playground_task)
  monkeypatch.setitem(suite._cfgs, 'Still', fakes.playground_config)
  with state.isolated():
    yield


@pytest.mark.parametrize(
  ('falls_at', 'length', 'discount'), [(3, 3, 0), (5, 5, 0), (6, 5, 1)]
)
def test_only_the_time_limit_bootstraps(falls_at, length, discount):
  steps = roll_out(make_environment('brax:walk', {'falls_at': falls_at}, 5), ACTION)
  assert [x.discount for x in steps] == [1] * (length - 1) + [discount]
  assert steps[-1].observation[0] == length  # Not the next episode's first.


def test_each_episode_has_a_start_of_its_own():
  _, first = reset_many(make_environment('brax:walk'), 20)
  assert len(set(first.observation[:, 1])) == 20


def test_a_step_leaves_the_callers_state_alone():
  environment = make_environment('brax:walk')
  before, _ = environment.reset(KEY)
  environment.step(before, ACTION, KEY)
  assert before.inner.info['steps'] == 0


def test_privileged_state_reaches_costs_but_not_the_agent_unless_it_is_asked_for():
  def cost_fn(observation, action, next_observation, info):
    return info['privileged_state'].sum() + info['reward_alive']

  environment = make_environment('brax:walk', time_limit=1, cost_fn=cost_fn)
  assert environment.observation_spec().shape == (2,)
  assert roll_out(environment, ACTION)[0].cost == 5.5
  gin.bind_parameter('Physics.observation', 'privileged_state')
  assert make_environment('brax:walk').observation_spec().shape == (5,)


def test_a_task_may_have_a_cost_of_its_own():
  assert make_environment('brax:walk').cost_spec() is None
  environment = make_environment('brax:walk', {'has_cost': True}, time_limit=1)
  assert environment.cost_spec().shape == ()
  assert roll_out(environment, ACTION)[0].cost == 0.5


@pytest.mark.parametrize(
  ('settings', 'rewards', 'told'),
  [
    ({}, [4] * 3, 12),
    ({'action_repeat': 6}, [6] * 2, 12),
    ({'kwargs': {'action_repeat': 1}}, [1] * 12, 12),
    ({'time_limit': 6}, [4, 2], 6),
    ({'kwargs': {'episode_length': 4, 'reward_config.scale': 2.0}}, [8], 4),
    ({'kwargs': {'reward_config': {'scale': 2.0}}}, [8] * 3, 12),
  ],
)
def test_playgrounds_own_length_and_repeat_are_the_defaults(settings, rewards, told):
  environment = make_environment('playground:Still', **settings)
  steps = roll_out(environment, ACTION)
  assert [x.reward for x in steps] == rewards
  assert (steps[-1].discount, steps[-1].observation) == (1, told)
  again = EnvironmentTraits.of(make_environment(environment))
  assert again.actuation == EnvironmentTraits.of(environment).actuation


@pytest.mark.parametrize('breaks_to', [np.nan, -np.inf, 1e12])
def test_an_unstable_step_can_be_undone_and_counted(breaks_to):
  gin.bind_parameter('Physics.unstable', 'truncate')
  kwargs = {'breaks_at': 3, 'breaks_to': breaks_to, 'has_cost': True}
  environment = make_environment('brax:walk', kwargs, log_info=['reward_alive'])
  steps = roll_out(environment, ACTION)
  seen = [(x.observation[0], x.reward, x.cost, x.logged['unstable']) for x in steps]
  assert seen == [(1, 1, 0.5, 0), (2, 1, 0.5, 0), (2, 0, 0, 1)]
  assert steps[-1].discount == 1


@pytest.mark.filterwarnings('ignore:Evaluation cut')
def test_unstable_physics_stops_a_run_which_can_resume_by_truncating(tmp_path):
  bindings = ["ENV='brax:walk'", "make_environment.kwargs={'breaks_at': 100}"]
  bindings += ['Evaluator.max_episode_steps=1']  # So that only training gets that far.
  with pytest.raises(DivergenceError, match=r'iteration 13 .* physics became unstable'):
    acmelike.train(commands.TINY, bindings, run_dir=tmp_path)
  acmelike.train(gin_bindings="Physics.unstable='truncate'", run_dir=tmp_path)
  (row,) = (x for x in commands.rows(tmp_path) if 'train/return' in x)
  assert (row['train/info/unstable'], row['train/return']) == (1, 99)


def test_menagerie_is_never_downloaded(monkeypatch, tmp_path):
  monkeypatch.setattr(mjx_env, 'MENAGERIE_PATH', tmp_path / 'menagerie')
  monkeypatch.setattr(mjx_env, 'EXTERNAL_DEPS_PATH', tmp_path)
  monkeypatch.setattr(subprocess, 'Popen', lambda *x, **_: pytest.fail(f'It ran {x}.'))
  for name in (*playground.locomotion.ALL_ENVS, *playground.manipulation.ALL_ENVS):
    with pytest.raises(UsageError, match=r'(?s)Menagerie.*ensure_menagerie_exists'):
      make_environment(f'playground:{name}')


@pytest.mark.parametrize(
  ('name', 'kwargs', 'binding', 'message'),
  [
    ('brax:hoper', {}, '', "Did you mean 'hopper'"),
    ('brax:hopper', {'backnd': 'mjx'}, '', "Did you mean 'backend'"),
    ('brax:inverted_pendulum', {'backend': 'x'}, '', 'backend should be in'),
    (
      'brax:walk',
      {},
      "Physics.observation='pixels'",
      "has 'privileged_state', 'state'",
    ),
    ('playground:cheetah-run', {}, '', "Did you mean 'CheetahRun'"),
    ('playground:Still', {'scale': 1.0}, '', "no setting 'scale'"),
    ('playground:Still', {'episode_length': 'long'}, '', 'cannot be made with'),
    ('playground:Still', {'action_repeat': 0}, '', 'action_repeat must be'),
    ('playground:Still', {'impl': 'warp'}, '', 'Warp'),
    ('playground:CartpoleBalance', {'vision': True}, '', 'Warp'),
    ('playground:Still', {}, "Physics.camera='side'", "the model has 'above'"),
    ('playground:Still', {}, "Physics.observation='x'", 'is one array'),
  ],
)
def test_mistakes_are_named(name, kwargs, binding, message):
  gin.parse_config(binding)
  with pytest.raises(UsageError, match=message):
    make_environment(name, kwargs)


@pytest.mark.parametrize(
  ('name', 'size'), [('brax:inverted_pendulum', 4), ('playground:PointMass', 4)]
)
def test_a_shipped_task_keeps_the_contract_and_gives_costs_its_joints(name, size):
  environment = make_environment(name, cost_fn=lambda *x: x[3]['qvel'][0])
  assert environment.observation_spec().shape == (size,)
  assert EnvironmentTraits.of(environment).max_decisions == 1000


@pytest.mark.slow
@pytest.mark.parametrize('name', ['brax:reacher', 'playground:CartpoleSwingup'])
def test_steps_are_the_librarys_own(name):
  library, short = name.split(':')
  if library == 'brax':
    task = envs.get_environment(short)
    task.sys = task.sys.replace(mj_model=None)
  else:
    task = playground.registry.load(short, config_overrides={'impl': 'jax'})
  action = np.full(task.action_size, 0.5, np.float32)
  theirs, step = jax.jit(task.reset)(jax.random.key_data(KEY)), jax.jit(task.step)
  for ours in roll_out(make_environment(name, time_limit=5), action):
    theirs = step(theirs, action)
    np.testing.assert_allclose(ours.observation, theirs.obs, atol=1e-4)
    np.testing.assert_allclose(ours.reward, theirs.reward, atol=1e-4)
