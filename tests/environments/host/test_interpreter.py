"""Simulators in another Python."""

import contextlib
import io
import sys

import jax
import numpy as np
import pytest

from acmelike.environments import make_environment
from acmelike.environments.host import bridge_program, from_interpreter
from acmelike.errors import SimulatorError, UsageError
from tests import commands

NAME = 'gymnasium:tests.environments.host.plant:Plant-v0'


@pytest.fixture(autouse=True)
def _on_the_path(monkeypatch):
  monkeypatch.setenv('PYTHONPATH', str(commands.ROOT))


def play(name=NAME, steps=25, **options):
  environment = make_environment(name, **options)
  actions = np.full((2, *environment.action_spec().shape), 0.5, np.float32)
  with contextlib.closing(environment.open(2, seed=3)) as simulators:
    return [simulators.reset(), *(simulators.step(actions) for _ in range(steps))]


@pytest.mark.parametrize('num_workers', [0, 1])
def test_it_gives_the_same_steps_as_in_this_python(num_workers):
  options = {'log_info': ['fuel'], 'num_workers': num_workers, 'action_repeat': 2}
  there = play(python=sys.executable, **options)
  jax.tree.map(np.testing.assert_array_equal, there, play(**options))
  timestep = there[10][0]
  assert timestep.last().all() and timestep.discount.all()
  found = jax.tree.map(np.mean, (timestep.cost, timestep.logged))
  assert found == ({'heat': 1, 'wear': 4}, {'fuel': 6})
  assert not any(x.end.alive for x in from_interpreter._running.values())


@pytest.mark.parametrize(
  ('fault', 'words'),
  [('raises', 'the pump seized'), ('exits', 'status 7'), ('renames', 'the same ones')],
)
def test_a_fault_there_is_named_here(fault, words):
  with pytest.raises(SimulatorError, match=words):
    play(python=sys.executable, kwargs={'fault': fault}, num_workers=0)


@pytest.mark.parametrize(
  ('name', 'options', 'words'),
  [
    (NAME, {'python': 'no-such-python'}, 'is not a program'),
    ('gymnasium:nowhere:X-v0', {'python': sys.executable}, "No module named 'nowhere'"),
    ('PointCircle', {'python': sys.executable}, 'only for'),
    ('safety:SafetyPointGoal1-v0', {}, 'acmelike install-safety'),
    (NAME, {'log_info': ['feul']}, "Did you mean 'fuel'"),
  ],
)
def test_mistakes_are_refused(name, options, words, monkeypatch, tmp_path):
  monkeypatch.setenv('ACMELIKE_SAFETY_ENV', str(tmp_path))
  with pytest.raises(UsageError, match=words):
    make_environment(name, **options)


def test_no_pickle_of_numpy_passes_between_them():
  message = {'a': (np.arange(6.0).reshape(2, 3).T, np.int8(3)), 'b': [object(), 'x']}
  bridge_program.send(file := io.BytesIO(), message)
  assert b'numpy' not in file.getvalue()
  found = bridge_program.receive(io.BytesIO(file.getvalue()))
  np.testing.assert_equal(found, message | {'b': [None, 'x']})


def test_safety_gymnasium_runs_unpatched():
  if not from_interpreter.SAFETY_GYMNASIUM.is_installed():
    pytest.skip('Safety-Gymnasium is not installed')
  first, *steps = play('safety:SafetyPointGoal1-v0', steps=1000, num_workers=0)
  assert first.shape == (2, 60) and (first[0] != first[1]).any()
  assert [x.last().all() for x, _ in steps] == [False] * 999 + [True]


def test_beside_a_run_from_elsewhere_it_imports_nothing_there(tmp_path, monkeypatch):
  (tmp_path / 'beside.py').write_text('raise ValueError("it ran")')
  monkeypatch.chdir(tmp_path)
  with pytest.raises(UsageError, match='it ran'):
    play('gymnasium:beside:X-v0', python=sys.executable)
  monkeypatch.setenv('PYTHONSAFEPATH', '1')  # As the import guard does.
  with pytest.raises(UsageError, match="No module named 'beside'"):
    play('gymnasium:beside:X-v0', python=sys.executable)
