import typing

import pytest

import acmelike.experiment  # noqa: F401 (Gin must know the components.)
from acmelike.components import check
from acmelike.config import recipe_files, state
from acmelike.config.gin_parsing import settings_in
from acmelike.errors import UsageError
from acmelike.runs.configuration import configured
from acmelike.tuning import inspection
from acmelike.tuning.spaces import gather
from acmelike.tuning.study import texts_of
from benchmarks.workloads import random_disco

RECIPES = [name for name in recipe_files.shipped() if name.count('/') == 1]
RATE = 'Optimizer.learning_rate'


def test_a_users_recipe_inherits_a_space_and_may_change_it(tmp_path):
  (mine := tmp_path / 'mine.gin').write_text("include 'gin/ppo.gin'\nENV = 'Acrobot'")
  shipped = gather(['gin/ppo.gin'])
  assert gather([str(mine)]) == shipped and RATE in shipped.defaults

  lines = [
    '# Mine.',
    '',
    'NUM_ENVS = [4, 8]',
    'GAE.discount = fixed',
    f'{RATE}=log(1,2)',
  ]
  mine.with_suffix('.space').write_text('\n'.join(lines))
  space, defaults = gather([str(mine)], fixed=['GAE.lambda_'])
  assert space.keys() ^ shipped.space.keys() == {
    'NUM_ENVS',
    'GAE.discount',
    'GAE.lambda_',
  }
  assert (str(space[RATE]), space.keys() - defaults) == (
    'log(1, 2)',
    {'NUM_ENVS', RATE},
  )


def test_flags_replace_the_recipes_space_unless_it_is_named_too():
  alone = gather(['gin/ppo.gin'], texts=['NUM_ENVS=[4, 8]'])
  assert (texts_of(alone.space), alone.defaults) == ({'NUM_ENVS': '[4, 8]'}, [])
  both = gather(['gin/ppo.gin'], ['gin/ppo.gin'], ['NUM_ENVS=[4, 8]'])
  assert both.space == gather(['gin/ppo.gin']).space | alone.space


def test_mistakes_are_named(tmp_path):
  (bad := tmp_path / 'bad.space').write_text('\nA.b = lg(1, 2)')
  for options, words in [
    ({'spaces': [str(bad)]}, 'bad.space, line 2'),
    ({'spaces': [str(tmp_path / 'no.space')]}, 'Cannot read'),
    ({'fixed': ['GAE.discont']}, "Did you mean 'GAE.discount'"),
    ({'texts': ['A=[1, 2]', 'A=[1, 3]']}, 'A twice'),
    ({'texts': ['A=fixed']}, 'nothing to tune'),
  ]:
    with pytest.raises(UsageError, match=words):
      gather(['gin/ppo.gin'], **options)


def test_a_space_in_a_runs_folder_is_not_read(finished):
  (finished / 'config.space').write_text("ENV = ['gymnasium:a:A-v0', 'CartPole']")
  with pytest.raises(UsageError, match='nothing to tune'):
    gather([str(finished / 'config.gin')])


def test_every_shipped_space_lies_beside_a_gin_file():
  paths = list(recipe_files.FOLDER.rglob('*.space'))
  assert paths and all(path.with_suffix('.gin').exists() for path in paths)


@pytest.mark.parametrize('recipe', RECIPES)
def test_every_recipe_has_ranges_whose_ends_its_components_take(recipe):
  classes = {entry.name: entry.wrapped for entry in state.registry().values()}
  space = gather([recipe]).space
  assert 2 <= len(space) <= 7  # Thirty trials cannot search more.
  with configured([recipe], [f'{name} = {x.probes()[0]}' for name, x in space.items()]):
    for name, values in space.items():
      owner, _, field = name.rpartition('/')[2].partition('.')
      function = classes[owner]
      function = function.__init__ if isinstance(function, type) else function
      hints = typing.get_type_hints(function, include_extras=True)
      for value in values.probes():
        check(name, settings_in(f'X = {value}')['X'], hints[field])


@pytest.mark.slow
@pytest.mark.parametrize('recipe', [x for x in RECIPES if not x.endswith('_paper.gin')])
def test_every_default_range_has_an_effect(recipe, tmp_path):
  needed = [random_disco.binding(tmp_path)] if 'disco' in recipe else []
  probes = {name: x.probes()[-1:] for name, x in gather([recipe]).space.items()}
  try:
    assert inspection.vet([recipe], needed, probes, [], fit=False)['yardsticks']
  except UsageError as error:
    if 'Install the' not in str(error):
      raise
    pytest.skip('it needs an extra')
