import json
import subprocess
import sys

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import acmelike
from acmelike.errors import UsageError
from tests import commands

PLAIN_LOOP = """
import sys, gymnasium, numpy, acmelike
policy, env = acmelike.load_policy(sys.argv[1]), gymnasium.make(sys.argv[2])
returns = []
for seed in range(100):
  observation, _ = env.reset(seed=seed)
  policy.reset()
  returns.append(0.0)
  done = False
  while not done:
    action = policy(observation)
    assert env.action_space.contains(action)
    observation, reward, terminated, truncated, _ = env.step(action)
    returns[-1] += reward
    done = terminated or truncated
print(numpy.mean(returns), numpy.std(returns))
"""


class Camera(gymnasium.Env):
  """Pays for naming the lit corner, and for repeating a digit."""

  observation_space = spaces.Dict(
    image=spaces.Box(0, 255, (4, 4, 1), np.uint8),
    rest=spaces.Tuple(
      [spaces.Discrete(3, start=5), spaces.Box(-1, 1, (2,), np.float64)]
    ),
  )
  action_space = spaces.MultiDiscrete([2, 3])

  def reset(self, *, seed=None, options=None):
    super().reset(seed=seed)
    self.answer = self.np_random.integers([2, 3])
    image = np.zeros((4, 4, 1), np.uint8)
    image[3 * self.answer[0], 0] = 255
    self.seen = {
      'rest': (5 + self.answer[1], self.np_random.uniform(-1, 1, 2)),
      'image': image,
    }
    return self.seen, {}

  def step(self, action):
    return self.seen, float((action == self.answer).sum()), True, False, {}


gymnasium.register('Camera-v0', Camera)


@pytest.mark.slow
@pytest.mark.usefixtures('optimized')
def test_in_a_new_process_a_plain_gymnasium_loop_scores_what_evaluate_reports(tmp_path):
  bindings = ["ENV='gymnasium:CartPole-v1'", 'STEPS=3000', 'Evaluator.every=1e6']
  bindings.append('PolicyNetwork.normalize_observations=True')
  acmelike.train('gin/ppo.gin', bindings, run_dir=tmp_path)
  reported = acmelike.evaluate(tmp_path)
  command = [sys.executable, '-c', PLAIN_LOOP, tmp_path, 'CartPole-v1']
  mean, std = map(float, subprocess.check_output(command, text=True).split())
  assert mean > 60, 'A random policy scores 22.'
  error = np.hypot(std, reported['eval/return_std']) / 10
  assert mean == pytest.approx(reported['eval/return'], abs=3 * error)


@pytest.mark.slow
@pytest.mark.usefixtures('optimized')
def test_images_and_nested_spaces_are_learned_and_served_raw(tmp_path):
  bindings = ["ENV='gymnasium:Camera-v0'", 'STEPS=1e4', 'Evaluator.every=1e6']
  bindings += ['Optimizer.learning_rate=3e-3', 'ConvTorso.output_size=16']
  bindings.append('make_environment.num_workers=0')
  assert acmelike.train('gin/ppo.gin', bindings, run_dir=tmp_path)['eval/return'] == 2
  policy, env = acmelike.load_policy(tmp_path), Camera()
  for seed in range(20):
    action = policy(env.reset(seed=seed)[0])
    np.testing.assert_array_equal(action, env.answer)
  with pytest.raises(UsageError, match=r"must have the entries \['image', 'rest'\]"):
    policy(np.zeros(3))


def test_a_mask_from_info_is_passed_beside_the_raw_observation(tmp_path):
  taxi = next(name for name in gymnasium.registry if name.startswith('Taxi-'))
  acmelike.train(
    commands.TINY, [f"ENV='gymnasium:{taxi}'", 'STEPS=32'], run_dir=tmp_path
  )
  policy, env = acmelike.load_policy(tmp_path), gymnasium.make(taxi)
  observation, info = env.reset(seed=0)
  for _ in range(100):
    action = policy(observation, action_mask=info['action_mask'])
    assert info['action_mask'][action]
    observation, *_, info = env.step(action)
  with pytest.raises(UsageError, match='needs action_mask'):
    policy(observation)


def test_policies_of_different_runs_live_side_by_side(finished, tmp_path):
  acmelike.train(
    commands.TINY, 'MLPTorso.hidden_sizes=(3, 3)', run_dir=tmp_path / 'deep'
  )
  first, deep = acmelike.load_policy(finished), acmelike.load_policy(tmp_path / 'deep')
  again = acmelike.load_policy(finished)
  mode = acmelike.load_policy(finished, sample_actions=False)
  draws = [[policy([0, 1]) for _ in range(40)] for policy in (first, deep, again, mode)]
  assert draws[0] == draws[2]
  assert [len(set(actions)) for actions in draws] == [2, 2, 2, 1]
  for observation, message in (
    ([0], r'shape \(2,\)'),
    ([0, np.nan], 'NaN'),
    ('x', 'array'),
  ):
    with pytest.raises(UsageError, match=message):
      first(observation)


def test_a_cost_limit_is_reported_only_where_there_are_costs(tmp_path):
  bindings = ["ENV='CartPole'", 'STEPS=32', 'Experiment.cost_limit=1']
  summary = acmelike.train(commands.TINY, bindings, run_dir=tmp_path)
  assert 'cost_limit' not in summary
  assert acmelike.evaluate(tmp_path).items() <= summary.items()


def test_a_policy_file_that_is_damaged_newer_or_pickled_is_refused(finished):
  path = finished / 'policy.npz'
  good = dict(np.load(path))
  path.write_bytes(path.read_bytes()[:300])
  with pytest.raises(UsageError, match='damaged'):
    acmelike.load_policy(finished)
  np.savez(path, **good | {'format_version': 99})
  with pytest.raises(UsageError, match='Upgrade acmelike'):
    acmelike.load_policy(finished)
  np.savez(path, **good | {'params/code': np.array([print], object)})
  with pytest.raises(UsageError, match='allow_pickle'):
    acmelike.load_policy(finished)
  record = json.loads((finished / 'run.json').read_text())
  (finished / 'run.json').write_text(json.dumps(record | {'format_version': 99}))
  with pytest.raises(UsageError, match='Upgrade acmelike'):
    acmelike.load_policy(finished)
