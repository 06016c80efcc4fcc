"""Writes the arrays and the sheets of pictures of a source that `HasArtifacts`."""

import math
import pathlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from acmelike.runs import arrays, files

_COLUMNS = 4


def write(folder: pathlib.Path, artifacts: Mapping[str, Any]) -> None:
  for name, content in artifacts.items():
    if name.endswith('.png'):
      _draw_sheet(folder / name, content)
    else:
      arrays.write_arrays(folder / name, content)


def _draw_sheet(path: pathlib.Path, pictures: Sequence[tuple[str, np.ndarray]]) -> None:
  from matplotlib import figure

  rows = math.ceil(len(pictures) / _COLUMNS)
  sheet = figure.Figure(figsize=(2.4 * _COLUMNS, 2.6 * rows), layout='constrained')
  for place, (caption, image) in enumerate(pictures, start=1):
    axes = sheet.add_subplot(rows, _COLUMNS, place, xticks=[], yticks=[])
    axes.imshow(image)
    axes.set_title(caption, parse_math=False)
  with files.replacing(path) as temporary:
    sheet.savefig(temporary, format='png', dpi=110)
