"""Runs of the real command, for tests."""

import json
import pathlib
import sys

ROOT = pathlib.Path(__file__).parent.parent
TINY = str(ROOT / 'tests' / 'tiny.gin')


def flags(*bindings, files=(TINY,), run_dir=None):
  arguments = [f'--gin_files={file}' for file in files]
  arguments += [f'--gin_bindings={binding}' for binding in bindings]
  return ['train', *arguments, *([f'--run_dir={run_dir}'] if run_dir else [])]


def command(*arguments):
  return [sys.executable, '-m', 'acmelike', *map(str, arguments)]


def rows(run_dir):
  lines = pathlib.Path(run_dir, 'metrics.jsonl').read_text().splitlines()
  return [json.loads(line) for line in lines]


def contents(folder):
  return {p: p.read_bytes() for p in pathlib.Path(folder).rglob('[!.]*') if p.is_file()}
