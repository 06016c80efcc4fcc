"""A study's report: as a page, as a spreadsheet, and for the terminal."""

import base64
from collections.abc import Mapping
from html import escape

from acmelike.reporting.page import HEAD, section
from acmelike.reporting.spreadsheets import as_csv
from acmelike.reporting.tables import aligned
from acmelike.tuning import tables
from acmelike.tuning.ranges import plain
from acmelike.tuning.tables import Found

_CAPTIONS = {
  'trials': 'Each trial in its order, and the learning curves. Under a cost limit, a '
  'curve has only the evaluations within it.',
  'settings': 'The trials against each setting, from the most important.',
}


def in_words(found: Found) -> str:
  parts = [
    *map(aligned, [tables.settings(found), *tables.fresh_seeds(found)]),
    '\n'.join(tables.conclusions(found)),
    f'The winner is {found["winner"]["gin_file"]}\n'
    f'The full report is {found["report"]}',
  ]
  return '\n\n'.join(parts)


def make_page(found: Found, pictures: Mapping[str, bytes]) -> bytes:
  title = escape(f'Tuning for {found["metric"]}')
  parts = [
    f'{HEAD}\n<title>{title}</title>\n<h1>{title}</h1>',
    f'<p>{escape(" ".join(tables.conclusions(found)))}</p>',
    *map(section, [*tables.fresh_seeds(found), tables.settings(found)]),
  ]
  for name, caption in _CAPTIONS.items():
    data = base64.b64encode(pictures[f'{name}.png']).decode()
    image = f'<img alt="{name}" src="data:image/png;base64,{data}">'
    parts.append(f'<figure>{image}<figcaption>{caption}</figcaption></figure>')
  parts += map(section, [tables.trials(found), *tables.troubles(found)])
  return '\n'.join([*parts, '</html>\n']).encode(errors='backslashreplace')


def make_sheet(found: Found) -> bytes:
  columns = 'number', 'rank', 'state', 'standing', 'metric', 'value'
  rows = [
    {name: trial[name] for name in columns}
    | {name: plain(trial['values'].get(name, '')) for name in found['space']}
    | {'error': trial['error']}
    for trial in found['trials']
  ]
  return as_csv(rows)
