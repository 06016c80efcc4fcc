"""Whole runs of the examples, which spend most of their time compiling."""

import numpy as np
import pytest

import acmelike
from acmelike.environments.host import rendering
from benchmarks.resume import outcome
from tests import commands

pytest.importorskip('mujoco_playground')
pytestmark = [pytest.mark.slow, pytest.mark.usefixtures('optimized')]

# The observation's size, and a return that is most of the way from random to the best.
EXAMPLES = {
  'brax_pendulum': (4, 150),
  'playground_cartpole': (5, 120),
  'mjx_crane': (4, 70),
}


@pytest.mark.parametrize('name', EXAMPLES)
def test_an_example_learns_resumes_exactly_and_hands_its_policy_over(name, tmp_path):
  (size, good), file = EXAMPLES[name], commands.ROOT / 'examples' / f'{name}.gin'
  whole = acmelike.train(file, run_dir=tmp_path / 'whole')
  assert whole['eval/return'] > good

  same = ['Phase.schedule_steps=16384', 'Evaluator.every=8192']
  acmelike.train(file, [*same, 'STEPS=16384'], run_dir=tmp_path / 'unbroken')
  acmelike.train(file, [*same, 'STEPS=8192'], run_dir=tmp_path / 'resumed')
  acmelike.train(gin_bindings='STEPS=16384', run_dir=tmp_path / 'resumed')
  assert outcome(tmp_path / 'resumed') == outcome(tmp_path / 'unbroken')

  video = bool(rendering.headless_variables())
  again = acmelike.evaluate(tmp_path / 'whole', video=video)
  assert again['eval/return'] == whole['eval/return']
  assert not video or next((tmp_path / 'whole' / 'videos').glob('*.mp4')).stat().st_size

  observation = np.full(size, 0.01, np.float32)
  acmelike.export(tmp_path / 'whole', tmp_path / 'policy.onnx')
  session = pytest.importorskip('onnxruntime').InferenceSession(
    tmp_path / 'policy.onnx'
  )
  (actions,) = session.run(None, {session.get_inputs()[0].name: observation[None]})
  action = acmelike.load_policy(tmp_path / 'whole')(observation)
  np.testing.assert_allclose(actions[0], action, atol=1e-4)
