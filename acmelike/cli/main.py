"""Parsing, and the exit status of each way to end. Nothing here imports JAX."""

import argparse
import errno
import os
import re
import signal
import sys
import warnings
from collections.abc import Sequence
from typing import Any, NoReturn

from absl.flags import FlagValues, argparse_flags

import acmelike
from acmelike import errors
from acmelike.cli import flags, subcommands
from acmelike.errors import AcmelikeError, Interrupted, UsageError, suggest
from acmelike.utils import compiled, consent, machine

FAILED = 1
MISUSED = 2
UNFINISHED = 75  # EX_TEMPFAIL: run the same command again to go on.
_SUBCOMMANDS = {
  'train': (subcommands.train, flags.add_train),
  'sweep': (subcommands.sweep, flags.add_sweep),
  'tune': (subcommands.tune, flags.add_tune),
  'report': (subcommands.report, flags.add_report),
  'evaluate': (subcommands.evaluate, flags.add_evaluate),
  'export': (subcommands.export, flags.add_export),
  'collect': (subcommands.collect, flags.add_collect),
  'inspect': (subcommands.inspect, flags.add_inspect),
  'serve': (subcommands.serve, flags.add_serve),
  'install-reverb': (subcommands.install_reverb, flags.add_install_reverb),
  'install-safety': (subcommands.install_safety, flags.add_install_safety),
  'list': (subcommands.list_contents, flags.add_list),
}
_OPENING_RUNS = {'train', 'sweep', 'tune', 'evaluate', 'export', 'collect'}
_OPENING_RUNS |= {'inspect', 'serve'}


def main(arguments: Sequence[str] | None = None) -> NoReturn:
  machine.put_off_full_collections()
  compiled.keep_compiled_programs()
  sys.exit(run(sys.argv[1:] if arguments is None else arguments))


def run(arguments: Sequence[str]) -> int:
  """Runs a command, and returns its exit status."""
  # Until training takes the signals over, there is nothing to save.
  before = signal.signal(signal.SIGTERM, signal.default_int_handler)
  try:
    with warnings.catch_warnings():
      warnings.showwarning = errors.show_warning
      options = vars(_parse(arguments))
      with consent.trusting(options.pop('trust', False)):
        options.pop('subcommand')(**options)
      sys.stdout.flush()
    return 0
  except Interrupted as stop:
    print(stop, file=sys.stderr)
    return UNFINISHED
  except KeyboardInterrupt:
    print('Stopped.', file=sys.stderr)
    return UNFINISHED
  except AcmelikeError as error:
    print(f'Error: {errors.in_words(error)}', file=sys.stderr)
    return MISUSED if isinstance(error, UsageError) else FAILED
  except BrokenPipeError:  # Such as `acmelike list | head`.
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return FAILED
  except OSError as error:
    if error.errno not in (errno.ENOSPC, errno.EDQUOT):
      raise
    print(
      f'Error: {error.strerror}. Free some space, then run this again.', file=sys.stderr
    )
    return FAILED
  finally:
    signal.signal(signal.SIGTERM, before)


class _Parser(argparse_flags.ArgumentParser):
  """Takes absl's `--flagfile`, and answers a mistake in one line."""

  commands: Any

  def __init__(self, **options: Any):
    super().__init__(inherited_absl_flags=FlagValues(), allow_abbrev=False, **options)

  def error(self, message: str) -> NoReturn:
    raise UsageError(f'{message[0].upper()}{message[1:]}. See `{self.prog} --help`.')


def make_parser() -> _Parser:
  parser = _Parser(prog='acmelike', description=acmelike.__doc__)
  parser.add_argument('--version', action='version', version=acmelike.__version__)
  parser.commands = parser.add_subparsers(required=True, metavar='SUBCOMMAND')
  for name, (function, add_flags) in _SUBCOMMANDS.items():
    about = function.__doc__
    command = parser.commands.add_parser(name, help=about, description=about)
    command.set_defaults(subcommand=function)
    add_flags(command.add_argument)
    if name in _OPENING_RUNS:
      text = 'let a run from elsewhere run its own code'
      command.add_argument('--trust', action='store_true', help=text)
  return parser


def _parse(arguments: Sequence[str]) -> argparse.Namespace:
  parser = make_parser()
  commands = parser.commands
  if arguments and arguments[0][:1] != '-' and arguments[0] not in commands.choices:
    hint = suggest(arguments[0], commands.choices) or ' See `acmelike --help`.'
    raise UsageError(f'There is no subcommand {arguments[0]!r}.{hint}')
  options, unknown = parser.parse_known_args(arguments)
  if unknown:
    name = unknown[0].partition('=')[0]
    usage = commands.choices.get(arguments[0], parser).format_usage()
    known = re.findall(r'--[\w-]+', usage)
    hint = suggest(name, known) if name[:1] == '-' else ' Each value needs its flag.'
    raise UsageError(f'Unexpected argument {unknown[0]!r}.{hint}')
  return options
