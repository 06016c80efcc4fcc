"""What all workloads share: JSON arguments, a JSON result, and one way to time."""

import itertools
import json
import pathlib
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from typing import Any

RESULT_FILE = 'result.json'

Json = dict[str, Any]


def serve(workload: Callable[..., Json]) -> None:
  result = workload(**json.loads(sys.argv[1]))
  pathlib.Path(RESULT_FILE).write_text(json.dumps(result))


def steady(rates: Sequence[float]) -> float:
  """The median rate of a run's stretches, without the first, which starts things."""
  return statistics.median(rates[1:])


def rate_for(seconds: float, work: Callable[[int], None], count: int) -> float:
  """Of `work(count)`, repeated for about that long after once to start things."""
  work(count)
  began, done = time.perf_counter(), 0
  while (elapsed := time.perf_counter() - began) < seconds:
    work(count)
    done += count
  return done / elapsed


class Stopwatch:
  """Times a run's stretches. The first begins at construction."""

  def __init__(self) -> None:
    self.restart()

  def restart(self) -> None:
    self._marks = [(0, time.perf_counter())]

  @property
  def steps(self) -> int:
    return self._marks[-1][0]

  def mark(self, steps_so_far: Any) -> None:
    self._marks.append((int(steps_so_far), time.perf_counter()))

  def steady_rate(self) -> float:
    pairs = itertools.pairwise(self._marks)
    return steady([(b - a) / (end - start) for (a, start), (b, end) in pairs])
