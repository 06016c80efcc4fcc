import pathlib

import pytest

from acmelike.errors import UsageError
from acmelike.sweeping import plan


def make(*grid, recipes=('gin/cpo.gin',), seeds=1):
  return plan.make_runs(
    recipes, ['more.gin'], ['A=1'], grid, range(seeds), pathlib.Path()
  )


def test_every_combination_comes_once_for_each_seed_in_turn():
  runs = make('B=[1, 2]', "s/C.d = ['x',]", recipes=['gin/cpo.gin', 'trpo'], seeds=2)
  labels = [f'{x},B={b},s_C.d=x' for x in ('cpo', 'trpo') for b in (1, 2)]
  assert [run.path.as_posix() for run in runs] == [
    f'{label}/seed-{seed}' for seed in (0, 1) for label in labels
  ]
  assert [run.index for run in runs] == list(range(8))
  assert runs[-1].setting.files == ('trpo', 'more.gin')
  assert runs[-1].setting.bindings == ('A=1', 'B=2', "s/C.d='x'")


def test_values_are_any_gin_and_each_gets_a_plain_folder_of_its_own():
  values = ['(8, 8)', '[8, 8]', "'a,]b'", '"it\'s"', '@s/F()', '%M', "{'k': [1, 2]}"]
  values += ["'../../up'", "'A'", "'a'", f"'{'é' * 300}'", f"'{'é' * 301}'", "'$(x);'"]
  runs = make(f'B=[{", ".join(values)}]')
  assert [run.setting.bindings[-1] for run in runs] == [f'B={x}' for x in values]
  labels = {run.setting.label.casefold() for run in runs}
  assert len(labels) == len(values)
  assert all(len(x.encode()) < 110 and not set(x) & set('/\\:$;\'"() ') for x in labels)


@pytest.mark.parametrize(
  ('grid', 'words'),
  [
    (['B=1,2'], 'a list of values'),
    (['B=[]'], 'a list of values'),
    (['B=[1,,2]'], 'a list of values'),
    (['B=[(1, 2]'], 'a list of values'),
    (['B=[1], [2]'], 'a list of values'),
    (['B=[1, 1]'], 'has 1 twice'),
    (['B=[1]', 'B=[2]'], 'has B twice'),
    (['Experiment.seed=[1]'], '--seeds'),
    ([f'{name}={list(range(50))}' for name in 'BCD'], '125,000 runs'),
  ],
)
def test_a_bad_grid_is_explained(grid, words):
  with pytest.raises(UsageError, match=words):
    make(*grid)
