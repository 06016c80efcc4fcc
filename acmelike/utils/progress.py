"""What the user sees on stderr during a run."""

import sys
import time
from collections.abc import Mapping

from tqdm import tqdm

_SECONDS_BETWEEN_LINES = 10
_FIGURES = {
  'train/return': 'return',
  'train/cost': 'cost',
  'validation/imitation_loss': 'validation loss',
  'validation/diffusion_loss': 'validation loss',
}


def say(message: str) -> None:
  """Writes a line to stderr, above the bar if there is one."""
  tqdm.write(message, file=sys.stderr)
  sys.stderr.flush()


class Progress:
  """A bar in a terminal, and otherwise a plain line now and then."""

  def __init__(self, start: int, total: int, unit: str = 'steps'):
    self._start = self._printed_steps = start
    self._total, self._unit = total, unit
    self._began = self._printed = time.monotonic()
    self._figures: dict[str, float] = {}
    self._bar = tqdm(
      initial=start,
      total=total,
      disable=not sys.stderr.isatty(),
      unit=f' {unit}',
      unit_scale=True,
      dynamic_ncols=True,
      smoothing=0,
      bar_format='{percentage:3.0f}%|{bar}| {n_fmt}/{total_fmt}{postfix}, {rate_fmt}, '
      '{remaining} left',
    )

  def note(self, row: Mapping[str, float]) -> None:
    self._figures |= {label: row[k] for k, label in _FIGURES.items() if k in row}
    named = {k: x for k, x in row.items() if k.startswith('train/cost/')}
    self._figures |= {k.removeprefix('train/cost/'): x for k, x in named.items()}

  def show(self, steps: int) -> None:
    figures = [f'{name} {value:.4g}' for name, value in self._figures.items()]
    if not self._bar.disable:
      self._bar.set_postfix_str(', '.join(figures), refresh=False)
      self._bar.update(steps - self._bar.n)
      return
    now = time.monotonic()
    is_due = now - self._printed >= _SECONDS_BETWEEN_LINES or steps == self._total
    if is_due and steps > self._printed_steps:
      self._printed, self._printed_steps = now, steps
      rate = (steps - self._start) / (now - self._began)
      left = tqdm.format_interval((self._total - steps) / rate)
      done = f'{steps:,}/{self._total:,} {self._unit}'
      speed = f'{rate:,.0f}' if rate >= 10 else f'{rate:.2g}'
      say(', '.join([done, *figures, f'{speed} {self._unit}/s', f'{left} left']))

  def close(self) -> None:
    self._bar.close()
