"""Where modules may come from while a gin configuration is in force.

With no run admitted, the user's folders are simply on Python's path. Once one is, a
folder in which its files may lie is searched only for modules that are shown to be the
user's own. docs/runs.md has the rules.
"""

import contextlib
import dataclasses
import importlib.machinery
import os
import pathlib
import re
import site
import sys
import sysconfig
from collections.abc import Iterator, Sequence
from typing import Any

from acmelike.errors import UsageError
from acmelike.runs import ownership
from acmelike.runs.run_directory import RunDirectory
from acmelike.utils import consent

ADVICE = 'If you trust the run as you would a program, give --trust, or trust=True.'
_PACKAGE = pathlib.Path(__file__).resolve().parents[1]
_INSTALLED = [
  *map(sysconfig.get_path, ('stdlib', 'platstdlib')),
  *site.getsitepackages(),
  site.getusersitepackages(),
  str(_PACKAGE),
]
_PREFIXES = tuple({f(x) + os.sep for x in _INSTALLED for f in (str, os.path.realpath)})


class ImportGuard:
  """A finder for `sys.meta_path`. Get one from `guarding`."""

  def __init__(self) -> None:
    self._runs: list[ownership.Evidence] = []
    self._users: list[pathlib.Path] = []  # The working directory, and gin files'.
    self._named: set[str] = set()  # Modules that the user's own settings name.
    self._withheld: list[pathlib.Path] = []  # Searched only for what is vouched for.
    self._opened: set[pathlib.Path] = set()  # Those of them that are wholly the user's.
    self._refused: dict[str, pathlib.Path] = {}
    self._given = list(sys.path)

  @property
  def has_foreign_run(self) -> bool:
    return not all(run.is_own for run in self._runs)

  def add_users_folder(self, folder: str | os.PathLike[str]) -> None:
    self._users.append(place := pathlib.Path(folder).resolve())
    if self._runs:
      self._withhold(place)
    else:
      _add_to_path(place)

  def add_users_names(self, names: Sequence[str]) -> None:
    self._named.update(name.partition('.')[0] for name in names)

  def admit(self, run: RunDirectory, for_its_arrays: bool = False) -> bool:
    """Admits a run. Returns whether its settings count as the user's.

    One that is only `for_its_arrays` brings none of its folders within reach.
    """
    record = run.require_record()
    if consent.is_given():
      for entry in () if for_its_arrays else [*record.import_paths, str(run.path)]:
        _add_to_path(pathlib.Path(entry).resolve())
      return True
    evidence = ownership.evidence_of(run, record)
    if for_its_arrays:
      evidence = dataclasses.replace(
        evidence, folders=(), claimed_folders=(), names=frozenset()
      )
    self._runs.append(evidence)
    here = pathlib.Path.cwd()
    is_within = here.is_relative_to(evidence.path) and here not in evidence.folders
    if is_within or not evidence.is_own:
      os.environ['PYTHONSAFEPATH'] = '1'  # Or workers would import from here.
    chosen = os.environ.get('PYTHONPATH', '').split(os.pathsep)
    kept = {pathlib.Path(x).resolve() for x in chosen if x} | {_PACKAGE.parent}
    self._withhold(evidence.path)
    for entry in list(sys.path):
      place = pathlib.Path(entry).resolve()
      is_doubtful = place == here or entry not in self._given
      is_doubtful |= place.is_relative_to(evidence.path)
      if is_doubtful and place not in kept and not _is_installed(place):
        sys.path.remove(entry)
        self._withhold(place)
    for name, _, folder in loaded_modules():  # The user runs code from there already.
      if name in self._named or evidence.is_own or for_its_arrays:
        self._opened.add(folder)
    for folder in (*evidence.folders, *evidence.claimed_folders):
      self._withhold(folder)
    if evidence.is_own:
      self._opened.update(evidence.folders)
    return evidence.is_own

  def open_own_folders(self) -> None:
    """For workers, which have only Python's path."""
    for folder in self._withheld:
      if folder in self._opened:
        _add_to_path(folder)

  def find_spec(self, name: str, path: Any, target: Any = None) -> Any:
    if not self._runs:
      return None
    others = [x for x in sys.meta_path if not isinstance(x, ImportGuard)]
    spec = next(filter(None, (x.find_spec(name, path, target) for x in others)), None)
    if spec and self._allows(spec):
      return spec
    if spec and spec.has_location:
      raise ModuleNotFoundError(f'No module named {name!r}', name=name)
    portions = []
    for folder in () if path else self._withheld:
      found = importlib.machinery.PathFinder.find_spec(name, [str(folder)])
      if found and not found.has_location:
        portions.append(str(folder / name))
      elif found and self._allows(found):
        return found
    if portions and any(
      name in x for x in (self._named, *(r.names for r in self._runs))
    ):
      spec = importlib.machinery.ModuleSpec(name, None, is_package=True)
      spec.submodule_search_locations = portions  # Each file in it is checked alone.
    return spec

  def explain(self, error: Exception) -> UsageError | None:
    """If the error came of a module that was withheld."""
    for name, file in self._refused.items():
      if f'No module named {name!r}' in str(error):
        return UsageError(
          f'The run in {self._runs[-1].path} needs the code in {file}, and nothing on '
          f'this machine shows that to be your own. {ADVICE}'
        )
    return None

  def _withhold(self, folder: pathlib.Path) -> None:
    on_path = {pathlib.Path(x).resolve() for x in sys.path}
    if folder not in self._withheld and (
      folder not in on_path or any(folder == run.path for run in self._runs)
    ):
      self._withheld.append(folder)

  def _allows(self, spec: importlib.machinery.ModuleSpec) -> bool:
    if not spec.has_location:
      return True
    file = pathlib.Path(spec.origin or '').absolute()
    top, folder = spec.name.partition('.')[0], _folder_of(spec.name, file)
    # Such as runs.theirs.module, through a project that is on the path.
    holds_run = any(run.path.is_relative_to(folder / top) for run in self._runs)
    is_withheld = folder in self._withheld
    is_free = not holds_run and (not is_withheld or folder in self._opened)
    if is_free or _is_installed(folder):
      pass
    elif top in self._named and folder in self._users:
      self._opened.add(folder)
    elif voucher := next(
      (x for x in self._runs if x.vouches_for(top, file, folder)), None
    ):
      if voucher.is_original and not holds_run:
        self._opened.add(folder)
    else:
      self._refused[spec.name] = file
      return False
    if is_withheld:
      _add_to_path(folder)
    return True


@contextlib.contextmanager
def guarding() -> Iterator[ImportGuard]:
  """Python's path is as it was afterwards."""
  path, finders = list(sys.path), list(sys.meta_path)
  safe_path, guard = os.environ.get('PYTHONSAFEPATH'), ImportGuard()
  outer = [x for x in finders if isinstance(x, ImportGuard)]
  sys.meta_path[:] = [guard, *(x for x in finders if x not in outer)]
  try:
    yield guard
  except Exception as error:
    if refusal := guard.explain(error):
      raise refusal from None
    raise
  finally:
    sys.path[:] = path
    sys.meta_path[:] = [*outer, *(x for x in sys.meta_path if x is not guard)]
    os.environ.pop('PYTHONSAFEPATH', None)
    os.environ.update({'PYTHONSAFEPATH': safe_path} if safe_path else {})


def has_foreign_run() -> bool:
  """In the configuration that is in force."""
  return any(x.has_foreign_run for x in sys.meta_path if isinstance(x, ImportGuard))


def loaded_modules() -> Iterator[tuple[str, pathlib.Path, pathlib.Path]]:
  """Those that are not installed: each one's top-level name, file, and root folder."""
  for name, module in list(sys.modules.items()):
    file = getattr(module, '__dict__', {}).get('__file__')  # Some answer to anything.
    if isinstance(file, str) and not file.startswith(_PREFIXES):
      path = pathlib.Path(file).absolute()
      yield name.partition('.')[0], path, _folder_of(name, path)


def modules_in(text: str) -> list[str]:
  """Those in a name such as 'gymnasium:my_module:MyEnv-v0'."""
  return re.findall(r'(?<=:)[^:]+(?=:)', text)


def _folder_of(name: str, file: pathlib.Path) -> pathlib.Path:
  depth = name.count('.') + file.name.startswith('__init__.')
  return file.parents[min(depth, len(file.parents) - 1)].resolve()


def _is_installed(path: pathlib.Path) -> bool:
  return f'{path}{os.sep}'.startswith(_PREFIXES)


def _add_to_path(folder: pathlib.Path) -> None:
  """Last, so that a stray file never hides an installed package."""
  if str(folder) not in sys.path:
    sys.path.append(str(folder))
