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
from acmelike import errors, machine
from acmelike.cli import flags, verbs
from acmelike.errors import AcmelikeError, Interrupted, UsageError, suggest
from acmelike.storage import caches

FAILED = 1
MISUSED = 2
UNFINISHED = 75  # EX_TEMPFAIL: run the same command again to go on.


def main(arguments: Sequence[str] | None = None) -> NoReturn:
  machine.put_off_full_collections()
  caches.keep_compiled_programs()
  sys.exit(run(sys.argv[1:] if arguments is None else arguments))


def run(arguments: Sequence[str]) -> int:
  """Runs a command, and returns its exit status."""
  # Until training takes the signals over, there is nothing to save.
  before = signal.signal(signal.SIGTERM, signal.default_int_handler)
  try:
    with warnings.catch_warnings():
      warnings.showwarning = errors.show_warning
      options = vars(_parse(arguments))
      options.pop('verb')(**options)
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
  commands = parser.commands = parser.add_subparsers(required=True, metavar='VERB')

  def verb(name: str, function: Any) -> Any:
    command = commands.add_parser(
      name, help=function.__doc__, description=function.__doc__
    )
    command.set_defaults(verb=function)
    return command.add_argument

  flags.add_train(verb('train', verbs.train))
  flags.add_sweep(verb('sweep', verbs.sweep))
  flags.add_report(verb('report', verbs.report))
  flags.add_evaluate(verb('evaluate', verbs.evaluate))
  flags.add_export(verb('export', verbs.export))
  flags.add_collect(verb('collect', verbs.collect))
  flags.add_inspect(verb('inspect', verbs.inspect))
  flags.add_serve(verb('serve', verbs.serve))
  flags.add_install_reverb(verb('install-reverb', verbs.install_reverb))
  flags.add_list(verb('list', verbs.list_contents))
  return parser


def _parse(arguments: Sequence[str]) -> argparse.Namespace:
  parser = make_parser()
  commands = parser.commands
  if arguments and arguments[0][:1] != '-' and arguments[0] not in commands.choices:
    hint = suggest(arguments[0], commands.choices) or ' See `acmelike --help`.'
    raise UsageError(f'There is no verb {arguments[0]!r}.{hint}')
  options, unknown = parser.parse_known_args(arguments)
  if unknown:
    name = unknown[0].partition('=')[0]
    known = re.findall(
      r'--[\w-]+', commands.choices.get(arguments[0], parser).format_usage()
    )
    hint = (
      suggest(name, known) if name.startswith('-') else ' Each value needs its flag.'
    )
    raise UsageError(f'Unexpected argument {unknown[0]!r}.{hint}')
  return options
