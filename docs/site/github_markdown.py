"""Makes Python-Markdown read the pages as GitHub does."""

import re

import markdown
from markdown.preprocessors import Preprocessor
from mkdocs.config.defaults import MkDocsConfig

ITEM = re.compile(r'([-*+]|\d+\.) ')
STARTS_BLOCK = re.compile(r'([-*+]|1\.) |\|.*\|$')


class BlankLines(Preprocessor):
  """On GitHub, a list or a table needs no blank line between it and a paragraph."""

  def run(self, lines: list[str]) -> list[str]:
    spaced, in_paragraph = [], False
    for before, line in zip(['', *lines], lines, strict=False):
      if not before.strip():
        in_paragraph = not (ITEM.match(line) or line.startswith(('|', ' ')))
      elif in_paragraph and STARTS_BLOCK.match(line):
        spaced.append('')
        in_paragraph = False
      spaced.append(line)
    return spaced


class GitHub(markdown.Extension):
  def extendMarkdown(self, md: markdown.Markdown) -> None:
    # Below 25, so that fenced code has been set aside.
    md.preprocessors.register(BlankLines(md), 'blank_lines', 10)


def anchor(title: str, separator: str) -> str:
  """GitHub keeps each space and drops punctuation, so "A & B" gives `a--b`."""
  kept = (x for x in title.lower() if x.isalpha() or x.isdecimal() or x in ' _-')
  return ''.join(kept).replace(' ', separator)


def on_config(config: MkDocsConfig) -> None:
  config.markdown_extensions.append(GitHub())
  config.mdx_configs['toc']['slugify'] = anchor
