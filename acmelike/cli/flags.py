"""Each subcommand's flags. `add` is its parser's `add_argument`."""

import argparse
import ast
import contextlib
from collections.abc import Callable
from typing import Any

from acmelike.config.recipe_files import EXAMPLE

_Add = Callable[..., Any]
_LIMITS = '''a number such as 25, or named ones such as "{'heat': 20, 'wear': 0.5}"'''


def add_train(add: _Add) -> None:
  _add_gin(add)
  add('--seed', type=int, help='default: 0')
  add('--run_dir', help='default: a new folder under runs/. An existing run resumes')
  _add_switch(add, '--debug', 'run without jit')
  _add_switch(add, '--debug_nans', 'stop at the first NaN, with a traceback')
  _add_switch(add, '--profile', "write a JAX trace to the run's profile/")


def add_sweep(add: _Add) -> None:
  add('recipes', nargs='*', metavar='RECIPE', help='gin files, each trained on its own')
  add('--sweep_dir', required=True, help='holds the runs. An existing sweep resumes')
  add('--seeds', type=int, default=5, metavar='N', help='how many; default: 5')
  add('--first_seed', type=int, default=0, metavar='N', help='default: 0')
  _add_repeatable(
    add, '--grid', 'VALUES', 'such as "COST_LIMIT=[2, 5]"; every combination is trained'
  )
  _add_gin(add)
  add('--jobs', type=int, metavar='N', help='runs at a time; default: one a core')
  add('--index', type=int, metavar='N', help='only this run, counted from 0')
  add('--ray_address', metavar='HOST:PORT', help='train on that Ray cluster')
  add(
    '--vmap',
    action=argparse.BooleanOptionalAction,
    help='train runs together in one program; default: on an accelerator',
  )
  _add_switch(add, '--dry_run', 'check and list the runs, and train none')
  _add_json(add)


def add_tune(add: _Add) -> None:
  add('recipe', nargs='?', metavar='RECIPE', help='a gin file; or give --gin_files')
  add('--study_dir', required=True, help='holds the trials. An existing study resumes')
  add('--trials', type=_count, default=30, metavar='N', help='how many; default: 30')
  example = '"Optimizer.learning_rate=log(1e-4, 1e-2)"'
  text = f"such as {example}, in place of the recipe's own ranges"
  _add_repeatable(add, '--range', 'RANGE', text, dest='ranges')
  text = 'a .space file, or a recipe for its ranges'
  _add_repeatable(add, '--space', 'FILE', text, dest='spaces')
  _add_repeatable(add, '--fixed', 'NAME', 'a setting to leave out of the search')
  _add_gin(add)
  add('--metric', help="a key of metrics.jsonl; default: the (safe) policy's return")
  add(
    '--minimize',
    action=argparse.BooleanOptionalAction,
    help='whether less of the metric is better; default: if it is a loss or a cost',
  )
  add(
    '--prune',
    action=argparse.BooleanOptionalAction,
    default=True,
    help='stop trials that fall behind; default: yes',
  )
  add('--seed', type=int, default=0, help='of the search and each trial; default: 0')
  text = 'to confirm the winner on; default: 5'
  add('--fresh_seeds', type=int, default=5, metavar='N', help=text)
  add('--jobs', type=int, metavar='N', help='trials at a time; default: one a core')
  add('--ray_address', metavar='HOST:PORT', help='train on that Ray cluster')
  _add_switch(add, '--dry_run', 'check and list the ranges, and train nothing')
  _add_json(add)


def add_report(add: _Add) -> None:
  add('folders', nargs='+', metavar='DIR', help='runs, or folders that hold them')
  add('--output', metavar='FOLDER', help='default: report/ in DIR, or here for several')
  add('--metric', help='a key of metrics.jsonl; default: the score, or else the return')
  add('--at', type=_count, metavar='STEPS', help='score runs there, not at their ends')
  _add_repeatable(
    add, '--ignore', 'NAME', 'a binding or macro that does not set groups apart'
  )
  _add_switch(add, '--by_folder', "never group one DIR's runs with another's")
  _add_json(add)


def add_export(add: _Add) -> None:
  add('run_dir', metavar='RUN_DIR')
  add('output', metavar='OUTPUT', help='a new file that ends in .jax or .onnx')
  _add_policy(add)
  _add_other_limit(add)
  _add_json(add)


def add_list(add: _Add) -> None:
  add(
    'what',
    nargs='?',
    metavar='WHAT',
    help="'recipes', 'environments', 'components', or one component or recipe",
  )


def add_evaluate(add: _Add) -> None:
  add('run_dir', metavar='RUN_DIR')
  add('--episodes', type=_count, metavar='N', help="default: the run's own")
  add('--seed', type=int, help="default: the run's own")
  _add_policy(add)
  _add_other_limit(add)
  _add_switch(add, '--video', "also record an episode in the run's videos/")
  _add_json(add)


def add_collect(add: _Add) -> None:
  add(
    'policy',
    metavar='POLICY',
    help="a run directory, 'random', or a D4RL file that holds a behaviour policy",
  )
  add('output', metavar='OUTPUT', help="the dataset's folder, which must not exist")
  add('--steps', type=_count, metavar='N', help='exactly this many, such as 1e6')
  add('--episodes', type=_count, metavar='N', help='in place of --steps; default: 100')
  add('--env', help="a value of ENV; default: the run's, or the D4RL file's")
  add('--seed', type=int, default=0, help='default: 0')
  _add_switch(add, '--synthetic', "generate by the run's trajectory model")
  _add_policy(add, safe=False)
  _add_json(add)


def add_inspect(add: _Add) -> None:
  add('path', metavar='PATH', help='a file, a folder, a quoted glob or a Minari id')
  _add_gin(add, example='"Layout.reward=\'-abs(level - 2)\'"')
  add(
    '--cost_limit',
    type=_cost_limit,
    metavar='LIMIT',
    help=f'count the episodes within it: {_LIMITS}',
  )
  _add_json(add)


def add_serve(add: _Add) -> None:
  _add_gin(add)
  add('--port', type=int, help='default: a free one')
  _add_switch(
    add,
    '--public',
    'accept other hosts. Whoever can reach the port can read and change the items',
  )
  add(
    '--checkpoint_dir',
    metavar='FOLDER',
    help='keep the newest checkpoint there, and start from it; default: keep none',
  )


def add_install_reverb(add: _Add) -> None:
  add('--python', help='a Python from 3.9 to 3.11; default: one from the PATH')


def add_install_safety(add: _Add) -> None:
  add('--python', help='a Python from 3.8 to 3.10; default: one from the PATH')


def _add_gin(add: _Add, example: str = '"STEPS=1e6"') -> None:
  _add_repeatable(
    add, '--gin_files', 'FILE', f'a gin file or a recipe, such as {EXAMPLE}; later wins'
  )
  _add_repeatable(
    add, '--gin_bindings', 'BINDING', f'such as {example}; wins over the files'
  )


def _add_other_limit(add: _Add) -> None:
  help = f"another than the run's, for a policy that serves any: {_LIMITS}"
  add('--cost_limit', type=_cost_limit, metavar='LIMIT', help=help)


def _add_policy(add: _Add, safe: bool | None = None) -> None:
  default = 'the best within the limit' if safe is None else 'the last'
  add(
    '--safe',
    action=argparse.BooleanOptionalAction,
    default=safe,
    help='only a policy shown to hold the cost limit, or the last one; default: '
    + default,
  )
  _add_switch(add, '--best_validation', 'the policy with the lowest validation loss')
  add(
    '--sample_actions',
    action=argparse.BooleanOptionalAction,
    help='draw actions, or take the mode; default: as the run does',
  )


def _add_switch(add: _Add, name: str, text: str) -> None:
  add(name, action='store_true', help=text)


def _add_repeatable(add: _Add, name: str, metavar: str, text: str, **more: str) -> None:
  help = f'{text}; repeatable'
  add(name, action='append', default=[], metavar=metavar, help=help, **more)


def _add_json(add: _Add) -> None:
  add('--json', action='store_true', dest='as_json', help='print the results as JSON')


def _cost_limit(text: str) -> Any:
  with contextlib.suppress(ValueError, SyntaxError, TypeError, RecursionError):
    if type(limit := ast.literal_eval(text.strip())) in (int, float, dict):
      return limit
  raise argparse.ArgumentTypeError(f'{text!r} is not {_LIMITS}')


def _count(text: str) -> int:
  """A whole number, which may be written as 1e6."""
  try:
    if float(text).is_integer():
      return int(float(text))
  except ValueError:
    pass
  raise argparse.ArgumentTypeError(f'{text!r} is not a whole number')
