"""The manual as MkDocs builds it. `make docs` checks the real pages' links."""

import dataclasses
import html
import importlib
import json
import re
import shutil
import subprocess
import sys

import pytest

from acmelike.cli import catalogue
from tests.commands import ROOT

pytest.importorskip('mkdocstrings')

README = """# Home

| [agents](docs/agent.md) |
|---|

## Manual

[Build](BUILD.md), [Changelog](CHANGELOG.md) and the [guide](docs/guide.md#a--b).
"""
GUIDE = '# Guide\n\n## A & B\n\n[Home](../README.md#manual), [source](../gin/a.gin)\n'


def build(root, site, *flags):
  # Not in the root, where the folder of recipes could hide gin-config.
  command = [sys.executable, '-m', 'mkdocs', 'build', '-f', root / 'mkdocs.yml']
  return subprocess.run(
    [*command, '-d', site, *flags], cwd=site.parent, capture_output=True, text=True
  )


def text_of(markup):
  return ' '.join(html.unescape(re.sub(r'<[^>]+>', '', markup)).split())


@pytest.fixture
def small(tmp_path):
  """A repository with the real configuration, a few pages and no reference."""
  root = tmp_path / 'repository'
  shutil.copytree(ROOT / 'docs/site', root / 'docs/site')
  for folder in ('acmelike', 'gin'):
    (root / folder).mkdir()
  config = (ROOT / 'mkdocs.yml').read_text()
  files = {
    'mkdocs.yml': config.replace('  - docs/site/reference.py\n', ''),
    'README.md': README,
    'BUILD.md': '# Build\n\n```\nrun\n- not a list\n```\n',
    'CHANGELOG.md': '# Changes\n\n**New**\n- one\n  more\n- two\n',
    'docs/agent.md': '# Agent\n',
    'docs/guide.md': GUIDE,
    'gin/a.gin': '# ```\n# <script>\nSTEPS = 1\n',
  }
  for name, text in files.items():
    (root / name).write_text(text)
  return root


@pytest.fixture(scope='module')
def site(tmp_path_factory):
  path = tmp_path_factory.mktemp('manual') / 'site'
  result = build(ROOT, path, '--no-strict')
  assert result.returncode == 0, result.stderr
  return path


def test_pages_read_and_link_as_on_a_git_host(small, tmp_path):
  result = build(small, site := tmp_path / 'site')
  assert result.returncode == 0, result.stderr
  assert 'href="docs/guide.html#a--b"' in (site / 'index.html').read_text()
  assert 'href="../gin/a.gin.html"' in (site / 'docs/guide.html').read_text()
  assert '# ``` # <script> STEPS = 1' in text_of((site / 'gin/a.gin.html').read_text())
  assert '<li>one\n  more</li>\n<li>two</li>' in (site / 'CHANGELOG.html').read_text()
  assert 'run\n- not a list' in (site / 'BUILD.html').read_text()


def test_each_fault_of_a_page_fails_the_build(small, tmp_path):
  (tmp_path / 'outside.txt').write_text('Not of the repository.')
  faults = ['gone.md', 'guide.md#gone', '../gin/gone.gin', '../../outside.txt']
  (small / 'docs/agent.md').write_text(' '.join(f'[link]({x})' for x in faults))
  (small / 'docs/unlisted.md').write_text('# Unlisted\n')
  result = build(small, tmp_path / 'site')
  assert result.returncode != 0
  assert f'Aborted with {len(faults) + 1} warnings' in result.stdout + result.stderr
  assert [x for x in [*faults, 'unlisted.md'] if x not in result.stderr] == []


def test_the_site_loads_nothing_from_another_host(site):
  loads = r'(?:\bsrc=|<link[^>]+href=|url\(|@import )["\']?((?:https?:)?//[^"\')]+)'
  files = [*site.rglob('*.html'), *site.rglob('*.css')]
  assert len(files) > 50
  assert [x for file in files for x in re.findall(loads, file.read_text('utf-8'))] == []


@pytest.mark.parametrize('package', ['', '.environments', '.learners', '.errors'])
def test_search_knows_each_exported_name(site, package):
  index = json.loads((site / 'search/search_index.json').read_text('utf-8'))
  home = f'acmelike{package}'
  names = importlib.import_module(home).__all__
  wanted = {f'reference/{home}.html#{home}.{x}' for x in names}
  assert wanted <= {x['location'] for x in index['docs']}


def test_the_reference_gives_every_field_of_every_component(site):
  pages = ''.join(x.read_text('utf-8') for x in site.glob('reference/*.html'))
  sections = re.findall(r'<h2 id="([\w.]+)"(.*?)(?=<h[23] |</article>)', pages, re.S)
  tables = {
    path.split('.')[-1]: [
      [text_of(x) for x in re.findall(r'<td>(.*?)</td>', row, re.S)]
      for row in body.partition('Fields:')[2].split('<tr class')[1:]
    ]
    for path, body in sections
  }
  components = [*filter(dataclasses.is_dataclass, catalogue.configurables().values())]
  assert len(components) > 50
  for cls in components:
    fields = [x for x in dataclasses.fields(cls) if x.init]
    rows = {name: default for name, _, _, default in tables[cls.__name__]}
    assert rows.keys() == {x.name for x in fields}, cls
    for field in fields:
      is_required = field.default is field.default_factory is dataclasses.MISSING
      assert (rows[field.name] == 'required') == is_required, (cls, field.name)
  row = ['num_epochs', 'Count', 'passes over each batch.', '4']
  assert row in tables['PPOLearner']
