"""Lays the site out as the repository is, so that a link means the same in both."""

import pathlib
import posixpath
import re
from collections.abc import Iterator
from typing import Any

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files, InclusionLevel

TOP_PAGES = ('README.md', 'BUILD.md', 'CHANGELOG.md')
STYLE = pathlib.Path(__file__).with_name('manual.css')
LINK = re.compile(r'(!?)\[[^\]]*\]\(([^)#\s]+)[^)]*\)')


class SourcePage(File):
  """A linked source file, as a page: browsers would download the file itself."""

  def is_documentation_page(self) -> bool:
    return True


def on_files(files: Files, config: MkDocsConfig) -> Files:
  root = pathlib.Path(config.config_file_path).parent.resolve()
  own = [x for x in files if x.src_dir == config.docs_dir]
  for file in own:
    files.remove(file)
  paths = [f'docs/{x.src_uri}' for x in own if x.inclusion.is_included()]
  for path in (*TOP_PAGES, *paths):
    files.append(File(path, str(root), config.site_dir, config.use_directory_urls))
  files.append(File.generated(config, 'assets/manual.css', abs_src_path=str(STYLE)))

  for page in files.documentation_pages():
    for path in _targets(page.content_string, posixpath.dirname(page.src_uri)):
      source = (root / path).resolve()
      # MkDocs reports any other target as a broken link.
      if (
        path not in files.src_uris and source.is_relative_to(root) and source.is_file()
      ):
        files.append(_source_page(path, source.read_text('utf-8'), config))
  config.nav = navigation((root / 'README.md').read_text('utf-8'))
  return files


def navigation(readme: str) -> list[Any]:
  """The pages that the README's table of agents and its "Manual" section link to."""
  introduction, manual = readme.split('\n## Manual\n')
  table = '\n'.join(x for x in introduction.splitlines() if x.startswith('|'))
  guides = _pages(manual)
  agents = [x for x in _pages(table) if x not in guides]
  return [{'Home': 'README.md'}, {'Manual': guides}, {'Agents': agents}]


def _pages(markdown: str) -> list[str]:
  return list(dict.fromkeys(x for x in _targets(markdown, '') if x.endswith('.md')))


def _targets(markdown: str, folder: str) -> Iterator[str]:
  for is_image, target in LINK.findall(markdown):
    if not is_image and ':' not in target:
      yield posixpath.normpath(posixpath.join(folder, target))


def _source_page(path: str, text: str, config: MkDocsConfig) -> File:
  fence = '```' + max(re.findall('`+', text), key=len, default='')
  language = posixpath.splitext(path)[1][1:]
  header = '---\nsearch: {exclude: true}\nhide: [toc]\n---'
  content = f'{header}\n# `{path}`\n\n{fence}{language}\n{text}\n{fence}\n'
  page = SourcePage.generated(
    config, path, content=content, inclusion=InclusionLevel.NOT_IN_NAV
  )
  page.dest_uri = f'{path}.html'
  return page
