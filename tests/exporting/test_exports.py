"""Exported files act as the loaded policy does."""

import json
import shutil
import subprocess
import sys

import jax
import numpy as np
import onnxruntime
import pytest
from dm_env import specs

import acmelike
from acmelike.core import streams
from acmelike.errors import UsageError
from acmelike.exporting.exports import export
from acmelike.runs import arrays
from tests.exporting.untrained import (
  CHOICE,
  CHOICES,
  MASKED,
  NESTED,
  TORQUES,
  VECTOR,
  make_run,
  observe,
)

STEPS = 24
NORMALIZE = 'PolicyNetwork.normalize_observations = True'
SAMPLE = 'Evaluator.sample_actions = True'
BF16 = "include 'gin/with/bf16.gin'"
FRAMES = specs.BoundedArray((40, 44, 2), np.uint8, 0, 255)
IDQL = 'ResidualNoiseNetwork.width = 8', 'DiffusionActor.num_candidates = 2'

WITHOUT = """
import json, sys
sys.modules.update(dict.fromkeys(sys.argv[2:]))  # Importing these now fails.
import numpy as np
observation = np.array([0.5, -1, 2], np.float32)
"""
WITH_JAX = """
import jax
with open(sys.argv[1], 'rb') as file:
  policy = jax.export.deserialize(bytearray(file.read()))
print(json.dumps(policy.call(observation).tolist()))
"""
WITH_ONNXRUNTIME = """
import onnxruntime
session = onnxruntime.InferenceSession(sys.argv[1])
print(json.dumps(session.run(None, {'observation': observation[None]})[0][0].tolist()))
"""


def case(name, *arguments, slow=True):
  return pytest.param(arguments, id=name, marks=[pytest.mark.slow] * slow)


def plain(value):
  if hasattr(value, '_asdict'):
    value = value._asdict()
  if isinstance(value, dict):
    return {key: plain(part) for key, part in value.items()}
  return tuple(map(plain, value)) if isinstance(value, tuple) else value


def loaded_policy_keys():
  key = streams.key(0, streams.ACTING)
  while True:
    key, noise_key = jax.random.split(key)
    yield noise_key


def play_loaded(run, **options):
  """Two episodes of (observation, reward, is first), and the actions taken."""
  policy, rng = acmelike.load_policy(run, **options), np.random.default_rng(1)
  steps, actions = [], []
  for t in range(STEPS):
    observation, reward = observe(policy.spec.observations, rng), rng.normal()
    if is_first := t % (STEPS // 2) == 0:
      policy.reset()
    steps.append((plain(observation), reward, is_first))
    actions.append(policy(observation, reward=reward))
  assert len(np.unique(actions, axis=0)) > 1, 'A constant policy shows nothing.'
  return steps, np.array(actions)


def run_jax(about, steps):
  with open(about['path'], 'rb') as file:
    exported = jax.export.deserialize(bytearray(file.read()))
  assert json.loads(exported.fun_name) | {'path': about['path']} == about
  assert exported.platforms == ('cpu', 'cuda', 'tpu')
  policy, names = jax.jit(exported.call), {row['name'] for row in about['inputs']}
  actions = []
  for (observation, reward, is_first), key in zip(
    steps, loaded_policy_keys(), strict=False
  ):
    if is_first:
      memory = np.zeros(about.get('memory_size', 0), np.uint8)
    given = {'key': key, 'memory': memory, 'reward': reward}
    result = policy(observation, **{x: given[x] for x in names & given.keys()})
    action, memory = result if 'memory' in names else (result, None)
    actions.append(action)
  return np.array(actions)


def run_onnx(about, steps):
  session = onnxruntime.InferenceSession(about['path'])
  stored = session.get_modelmeta().custom_metadata_map['acmelike']
  assert json.loads(stored) | {'path': about['path']} == about
  found = [(x.name, x.shape) for x in (*session.get_inputs(), *session.get_outputs())]
  assert found == [(x['name'], x['shape']) for x in about['inputs'] + about['outputs']]
  rows, examples = {row['name']: row for row in about['inputs']}, []
  for (observation, *_), key in zip(steps, loaded_policy_keys(), strict=False):
    examples.append(example := jax.tree.leaves(observation))
    noises = [name for name in rows if name.endswith('_noise')]
    keys = jax.random.split(key) if len(noises) == 2 else [key] * len(noises)
    for name, key in zip(noises, keys, strict=True):
      draw = getattr(jax.random, name.removesuffix('_noise'))
      example.append(draw(key, rows[name]['shape'][1:]))
  columns = zip(rows, zip(*examples, strict=True), strict=True)
  feed = {name: np.array(column, rows[name]['dtype']) for name, column in columns}
  (actions,) = session.run(None, feed)
  (first,) = session.run(None, {name: x[:1] for name, x in feed.items()})
  np.testing.assert_allclose(first, actions[:1], atol=1e-4)
  assert actions.dtype == about['outputs'][0]['dtype']
  return actions


RUNTIMES = {'jax': run_jax, 'onnx': run_onnx}


def assert_acts_as_loaded(run, formats=RUNTIMES, tolerance=1e-4, **options):
  steps, expected = play_loaded(run, **options)
  for kind in formats:
    about = export(run, run / f'policy.{kind}', **options)
    actions = RUNTIMES[kind](about, steps)
    assert actions.shape == expected.shape
    np.testing.assert_allclose(actions, expected, atol=tolerance, err_msg=kind)
  return about


@pytest.mark.parametrize(
  'arguments',
  [
    case('nested', 'ppo', NESTED, CHOICES, NORMALIZE, slow=False),
    case('sampled_choices', 'ppo', NESTED, CHOICES, NORMALIZE, SAMPLE),
    case('real', 'ppo', VECTOR, TORQUES, NORMALIZE),
    case('unbounded', 'ppo', VECTOR, specs.Array((2, 2), np.float32)),
    case('dqn', 'dqn', MASKED, CHOICE),
    case('exploring_dqn', 'dqn', MASKED, CHOICE, SAMPLE),
    case('frames', 'ppo', FRAMES, TORQUES),
    case('tables', 'ppo', MASKED, CHOICE, 'PolicyNetwork.tabular = True'),
    case('sac', 'sac', VECTOR, TORQUES, SAMPLE),
    case('td3_bc', 'td3_bc', VECTOR, TORQUES),
    case('iql', 'iql', VECTOR, TORQUES),
    case('own', 'ppo', VECTOR, TORQUES, 'PolicyNetwork.torso = @NormalizingTorso'),
  ],
)
def test_both_formats_act_as_the_loaded_policy(tmp_path, arguments):
  assert_acts_as_loaded(make_run(tmp_path, *arguments))


@pytest.mark.parametrize(
  'arguments',
  [
    case('rl2', 'rl2_bandit', VECTOR, CHOICE, 'Memory.size = 4', slow=False),
    case('lstm', 'ppo_recurrent', NESTED, CHOICES, "Memory.cell = 'lstm'", NORMALIZE),
    case('gru_bf16', 'ppo_recurrent', VECTOR, TORQUES, BF16),
    case('own', 'ppo', VECTOR, TORQUES, 'Phase.actor = @CountingActor', slow=False),
  ],
)
def test_memory_goes_to_jax_only(tmp_path, arguments):
  run = make_run(tmp_path, *arguments)
  assert_acts_as_loaded(run, ['jax'])
  with pytest.raises(UsageError, match=r"has memory.*'\.jax'"):
    export(run, tmp_path / 'policy.onnx')


@pytest.mark.slow
@pytest.mark.parametrize('sample_actions', [True, False])
def test_idql_goes_to_jax_only(tmp_path, sample_actions):
  run = make_run(tmp_path, 'idql', VECTOR, TORQUES, *IDQL)
  assert_acts_as_loaded(run, ['jax'], 1e-2, sample_actions=sample_actions)
  with pytest.raises(UsageError, match=r"'\.jax'"):
    export(run, tmp_path / 'policy.onnx', sample_actions=sample_actions)


@pytest.mark.slow
def test_bfloat16_is_kept_by_jax_and_widened_by_onnx(tmp_path):
  unit = specs.BoundedArray((2,), np.float32, -1, 1)
  run = make_run(tmp_path, 'ppo', VECTOR, unit, NORMALIZE, BF16)
  assert_acts_as_loaded(run, ['jax'])
  assert_acts_as_loaded(run, ['onnx'], tolerance=0.03)


def test_a_constrained_policy_cannot_run_without_its_randomness(tmp_path):
  run = make_run(tmp_path, 'cpo', VECTOR, TORQUES, NORMALIZE, 'COST_LIMIT = 3')
  about = assert_acts_as_loaded(run, safe=False)
  assert (about['sample_actions'], about['cost_limit']) == (True, 3)
  observation = np.zeros(3, np.float32)
  session = onnxruntime.InferenceSession(run / 'policy.onnx')
  with pytest.raises(ValueError, match='normal_noise'):
    session.run(None, {'observation': observation[None]})
  with pytest.raises(ValueError, match='key'):
    jax.export.deserialize(bytearray((run / 'policy.jax').read_bytes())).call(
      observation
    )
  mode = export(run, run / 'mode.onnx', safe=False, sample_actions=False)
  assert [row['name'] for row in mode['inputs']] == ['observation']
  assert not mode['sample_actions']


def test_the_files_run_where_acmelike_cannot_be_imported(tmp_path):
  run = make_run(tmp_path / 'run', 'ppo', VECTOR, TORQUES, NORMALIZE)
  expected = acmelike.load_policy(run)([0.5, -1, 2])
  paths = [export(run, tmp_path / f'mon café.{kind}')['path'] for kind in RUNTIMES]
  shutil.rmtree(run)
  for path, code, lacking in zip(
    paths, (WITH_JAX, WITH_ONNXRUNTIME), ([], ['jax', 'onnx']), strict=True
  ):
    command = [sys.executable, '-c', WITHOUT + code, path, *lacking]
    command += ['acmelike', 'haiku', 'gin', 'dm_env']
    action = json.loads(subprocess.check_output(command, cwd=tmp_path))
    np.testing.assert_allclose(action, expected, atol=1e-4)


@pytest.mark.parametrize(
  'kept', ['safe', pytest.param('best_validation', marks=pytest.mark.slow)]
)
def test_a_kept_policy_is_exported_when_asked_for(tmp_path, kept):
  run = make_run(tmp_path, 'ppo', VECTOR, TORQUES)
  with pytest.raises(UsageError, match=r'has no \S+ policy'):
    export(run, run / 'policy.onnx', **{kept: True})
  last = arrays.read_arrays(run / 'policy.npz', 2**26)[0]
  arrays.write_policy(run / f'{kept}_policy.npz', {k: -x for k, x in last.items()})
  about = assert_acts_as_loaded(run, ['onnx'], **{kept: True})
  assert (about['policy'], about['environment']) == (f'{kept}_policy', 'CartPole')


@pytest.mark.slow
def test_a_trained_run(finished):
  assert assert_acts_as_loaded(finished)['run'] == 'my café run'


def test_a_failure_leaves_nothing_and_overwrites_nothing(tmp_path):
  run = make_run(tmp_path / 'run', 'ppo', VECTOR, CHOICE)
  (out := tmp_path / 'out').mkdir()
  (out / 'mine.onnx').write_text('mine')
  for name, more, message in (
    ('mine.onnx', '', 'exists'),
    ('policy.pt', '', r"'\.jax' or '\.onnx'"),
    ('mine.onnx/policy.onnx', '', 'Cannot write'),
    ('policy.onnx', 'PolicyNetwork.torso = @SortingTorso', r"'sort'.*'\.jax'"),
    ('policy.jax', 'PolicyNetwork.torso = @CallingTorso', 'JAX cannot export'),
  ):
    if more:
      make_run(run, 'ppo', VECTOR, CHOICE, more)
    with pytest.raises(UsageError, match=message):
      export(run, out / name)
  for recipe in ('lpg', 'trajectory_diffusion'):
    (run / 'config.gin').write_text(f"include 'gin/{recipe}.gin'")
    with pytest.raises(UsageError, match='not a policy'):
      export(run, out / 'policy.jax')
  with pytest.raises(UsageError, match='holds no run'):
    export(out, out / 'policy.jax')
  assert {path.name: path.read_text() for path in out.iterdir()} == {
    'mine.onnx': 'mine'
  }


@pytest.mark.parametrize('kind, module', [('jax', 'flatbuffers'), ('onnx', 'onnx')])
def test_a_missing_package_names_the_extra(tmp_path, monkeypatch, kind, module):
  run = make_run(tmp_path, 'ppo', VECTOR, CHOICE)
  monkeypatch.setitem(sys.modules, module, None)
  with pytest.raises(UsageError, match="'export' extra"):
    export(run, run / f'policy.{kind}')
