"""Other tests switch optimisations off. Here each family compiles as for a user."""

import json
import os
import subprocess
import sys

from tests import commands

FAMILIES = ['ppo', 'cpo', 'dqn', 'sac', 'iql', 'pgd', 'rl2_bandit', 'groove']
PROGRAM = """
import sys
import acmelike
from acmelike.core.compiling import compiler_options
from tests.stored import make

assert compiler_options()
acmelike.collect('random', 'data-v0', env='Pendulum', episodes=3)
for name in sys.argv[1:]:
  acmelike.train(name, [*make.RUNS[name], *make.LAST], run_dir=name)
"""


def test_each_family_trains_with_the_shipped_compiler_options(tmp_path):
  ours = ('XLA_FLAGS', 'JAX_DISABLE_MOST_OPTIMIZATIONS')
  variables = {name: x for name, x in os.environ.items() if name not in ours}
  command = [sys.executable, '-c', PROGRAM, *FAMILIES]
  done = subprocess.run(
    command, cwd=tmp_path, env=variables, capture_output=True, text=True
  )
  assert done.returncode == 0, done.stderr
  for name in FAMILIES:
    assert json.loads((tmp_path / name / 'summary.json').read_text())['updates'] > 0
    assert any(key.startswith('learner/') for key in commands.rows(tmp_path / name)[-1])
