"""What docs/architecture.md promises of the source. import-linter holds the layers."""

import ast
import re

import pytest

from acmelike.cli import catalogue
from tests import commands

PACKAGE = commands.ROOT / 'acmelike'
ABOVE_COMPONENTS = ['loop', 'scaling', 'runs', 'evaluation', 'experiment']
ABOVE_COMPONENTS += ['sweeping', 'reporting', 'exporting', 'testing', 'cli']
ABOVE_COMPONENTS += ['tuning']
ALGORITHM = re.compile(
  r'(?<![a-z])(ppo|cpo|trpo|a2c|dqn|sac|td3|bc|iql|idql|lpg|pgd|groove|rl2|lagrang)(?![a-hj-z])',
  re.IGNORECASE,
)
# These look at other libraries' objects, or at a user's candidate for an environment.
FOREIGN = re.compile(
  r'composition|components|errors|utils/|config/|datasets/|environments/host/|'
  r'environments/(checks|registry|gymnax_adapter|xland/environment)\.|'
  r'environments/physics/brax_tasks'
)
# The other uses, by their first argument. None is a component.
NOT_COMPONENTS = {'jax.nn', 'optax', 'module', 'spec', 'axes', 'closed', 'subprocess'}
NOT_COMPONENTS |= {'signal', 'os'}


def calls(paths, *functions):
  for path in paths:
    for node in ast.walk(ast.parse(path.read_text('utf-8'))):
      if isinstance(node, ast.Call) and ast.unparse(node.func) in functions:
        yield f'{path.relative_to(PACKAGE)}:{node.lineno}', node.args


def sources(*packages):
  return [path for name in packages for path in (PACKAGE / name).rglob('*.py')]


def test_only_one_function_probes_components():
  paths = [
    x for x in sources('.') if not FOREIGN.search(x.as_posix().split('acmelike/')[-1])
  ]
  assert len(paths) > 200
  probes = [
    place
    for place, arguments in calls(paths, 'getattr', 'hasattr')
    if ast.unparse(arguments[0]) not in NOT_COMPONENTS
  ]
  assert probes == []
  assert len(list(calls([PACKAGE / 'core/composition.py'], 'getattr', 'hasattr'))) == 1


def test_nothing_above_the_components_branches_on_the_class_of_one():
  components = catalogue.configurables().keys()
  assert {'ReverbTable', 'LifetimeEvaluator', 'Trials'} <= components
  branches = [
    place
    for place, arguments in calls(
      sources('sources', *ABOVE_COMPONENTS), 'isinstance', 'issubclass'
    )
    if components & set(re.findall(r'\w+', ast.unparse(arguments[1])))
  ]
  assert branches == []


@pytest.mark.parametrize('package', ['core', 'config', *ABOVE_COMPONENTS])
def test_only_components_name_an_algorithm(package):
  named = [
    f'{path.name}: {line.strip()}'
    for path in sources(package)
    for line in path.read_text('utf-8').splitlines()
    if ALGORITHM.search(line) and 'EXAMPLE =' not in line
    # It holds what earlier formats called things.
    if path.name != 'migrations.py'
  ]
  assert named == []


def test_only_config_touches_gins_private_names():
  touching = [
    path
    for path in set(sources('.')) - set(sources('config'))
    if re.search(r'gin\.config\b|from gin import', path.read_text('utf-8'))
  ]
  assert touching == []
