"""Each verb's flags. `add` is its parser's `add_argument`."""

import argparse
from collections.abc import Callable
from typing import Any

_Add = Callable[..., Any]


def add_train(add: _Add) -> None:
  _add_gin(add)
  add('--seed', type=int, help='default: 0')
  add('--run_dir', help='default: a new folder under runs/. An existing run resumes')
  add('--debug', action='store_true', help='run without jit')
  add(
    '--debug_nans', action='store_true', help='stop at the first NaN, with a traceback'
  )
  add('--profile', action='store_true', help="write a JAX trace to the run's profile/")


def add_sweep(add: _Add) -> None:
  add('recipes', nargs='*', metavar='RECIPE', help='gin files, each trained on its own')
  add('--sweep_dir', required=True, help='holds the runs. An existing sweep resumes')
  add('--seeds', type=int, default=5, metavar='N', help='how many; default: 5')
  add('--first_seed', type=int, default=0, metavar='N', help='default: 0')
  add(
    '--grid',
    action='append',
    default=[],
    metavar='VALUES',
    help='such as "COST_LIMIT=[2, 5]"; repeatable, and every combination is trained',
  )
  _add_gin(add)
  add('--jobs', type=int, metavar='N', help='runs at a time; default: one a core')
  add('--index', type=int, metavar='N', help='only this run, counted from 0')
  add('--ray_address', metavar='HOST:PORT', help='train on that Ray cluster')
  add('--dry_run', action='store_true', help='check and list the runs, and train none')
  _add_json(add)


def add_report(add: _Add) -> None:
  add('folders', nargs='+', metavar='DIR', help='runs, or folders that hold them')
  add('--output', metavar='FOLDER', help='default: report/ in DIR, or here for several')
  add('--metric', help='a key of metrics.jsonl; default: the score, or else the return')
  add('--at', type=_count, metavar='STEPS', help='score runs there, not at their ends')
  add(
    '--ignore',
    action='append',
    default=[],
    metavar='NAME',
    help='a binding or macro that does not set groups apart; repeatable',
  )
  add(
    '--by_folder', action='store_true', help="never group one DIR's runs with another's"
  )
  _add_json(add)


def add_export(add: _Add) -> None:
  add('run_dir', metavar='RUN_DIR')
  add('output', metavar='OUTPUT', help='a new file that ends in .jax or .onnx')
  _add_policy(add)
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
  add(
    '--video', action='store_true', help="also record an episode in the run's videos/"
  )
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
  add('--synthetic', action='store_true', help="generate by the run's trajectory model")
  _add_policy(add)
  _add_json(add)


def add_inspect(add: _Add) -> None:
  add('path', metavar='PATH', help='a file, a folder, a quoted glob or a Minari id')
  _add_gin(add, example='"Layout.reward=\'-abs(level - 2)\'"')
  _add_json(add)


def add_serve(add: _Add) -> None:
  _add_gin(add)
  add('--port', type=int, help='default: a free one')
  add(
    '--public',
    action='store_true',
    help='accept other hosts. Whoever can reach the port can read and change the items',
  )
  add(
    '--checkpoint_dir',
    metavar='FOLDER',
    help='keep the newest checkpoint there, and start from it; default: keep none',
  )


def add_install_reverb(add: _Add) -> None:
  add('--python', help='a Python from 3.9 to 3.11; default: one from the PATH')


def _add_gin(add: _Add, example: str = '"STEPS=1e6"') -> None:
  add(
    '--gin_files',
    action='append',
    default=[],
    metavar='FILE',
    help='a gin file or a shipped recipe, such as gin/cpo.gin; repeatable, later wins',
  )
  add(
    '--gin_bindings',
    action='append',
    default=[],
    metavar='BINDING',
    help=f'such as {example}; repeatable, and wins over the files',
  )


def _add_policy(add: _Add) -> None:
  add('--safe', action='store_true', help='the policy that was shown to hold the limit')
  add(
    '--best_validation',
    action='store_true',
    help='the policy with the lowest validation loss',
  )
  add(
    '--sample_actions',
    action=argparse.BooleanOptionalAction,
    help='draw actions, or take the mode; default: as the run does',
  )


def _add_json(add: _Add) -> None:
  add('--json', action='store_true', dest='as_json', help='print the results as JSON')


def _count(text: str) -> int:
  """A whole number, which may be written as 1e6."""
  try:
    if float(text).is_integer():
      return int(float(text))
  except ValueError:
    pass
  raise argparse.ArgumentTypeError(f'{text!r} is not a whole number')
