"""A worker's jobs for runs that share one program: to group them, and to train them.

Each stays an ordinary run, which reports, evaluates and saves by itself. Only their
chunks of training are done together.
"""

import contextlib
import dataclasses
import time
from collections.abc import Generator, Iterator, Sequence
from typing import IO, Any

import gin

from acmelike.config import state
from acmelike.errors import UsageError
from acmelike.experiment import training
from acmelike.experiment.runner import Chunk, Runner, next_chunk
from acmelike.experiment.settings import Experiment, configured_experiment
from acmelike.loop import memory
from acmelike.loop.vmapped import TracedLoop, VmappedLoops
from acmelike.runs.configuration import Configuration, configured
from acmelike.runs.run_directory import RunDirectory
from acmelike.sweeping import checks, plan, worker
from acmelike.sweeping.slots import Outcome
from acmelike.utils import interrupts
from acmelike.utils.progress import say


def find_groups(settings: Sequence[Sequence[Sequence[str]]]) -> list[dict[str, Any]]:
  """For each pair of files and bindings, why it cannot be vmapped, as 'obstacle'; or
  the index of the first that it is 'like', and the 'most' runs that fit in memory."""
  firsts: dict[int, TracedLoop] = {}
  found: list[dict[str, Any]] = []
  for index, (files, bindings) in enumerate(settings):
    with configured(files, bindings):
      if obstacle := _obstacle(experiment := configured_experiment()):
        found.append({'obstacle': obstacle})
        continue
      with training.built(experiment, None, None) as runner:
        if (loop := runner.last_phase.loop).on_host:
          found.append({'obstacle': 'its simulator or its table is outside JAX'})
          continue
        traced, most = TracedLoop.of(loop), memory.most_copies(loop)
    like = next((i for i, x in firsts.items() if x.is_like(traced)), index)
    firsts.setdefault(like, traced)
    found.append({'like': like, 'most': most})
  return found


def _obstacle(experiment: Experiment) -> str | None:
  if experiment.dataset:
    return 'each seed trains on other episodes of its dataset'
  if experiment.earlier_phases:
    return 'it has several phases'
  if experiment.placement.is_distributed:
    return 'it is spread over devices or workers'
  return None


@dataclasses.dataclass
class _Member:
  """A run, and what must be in force on its turn."""

  log: IO[str]
  bindings: state.Snapshot | None = None
  outcome: Outcome | None = None
  runner: Any = None
  which: int = 0  # Its loop.
  turns: Any = None
  wanted: int = 0  # The iterations to its next row.

  @contextlib.contextmanager
  def turn(self) -> Iterator[None]:
    """An error ends this run alone."""
    with contextlib.ExitStack() as stack:
      stack.enter_context(contextlib.redirect_stderr(self.log))
      stack.enter_context(contextlib.redirect_stdout(self.log))
      if self.bindings:
        stack.enter_context(state.isolated(self.bindings))
      try:
        yield
      except StopIteration as end:
        self.outcome = {'status': 'done', 'value': end.value}
      except Exception as error:
        self.outcome = worker.outcome_of(error)

  def go_on(self, chunk: Chunk | None) -> None:
    with self.turn():
      self.wanted = self.turns.send(chunk)


def train(runs: Sequence[dict[str, Any]]) -> list[Outcome]:
  """Each of the `runs` has `acmelike.train`'s files, bindings, seed and folder."""
  with interrupts.stop_on_signals(), contextlib.ExitStack() as stack:
    members, loops = _begin(runs, stack)
    if active := [x for x in members if not x.outcome]:
      program = VmappedLoops(loops, [x.runner.state for x in active])
    most = 1
    while active:
      iterations, began = min(most, *(x.wanted for x in active)), time.monotonic()
      states = [x.runner.state for x in active]
      states = program.run(states, [x.which for x in active], iterations)
      seconds = time.monotonic() - began
      for member, reached in zip(active, states, strict=True):
        member.go_on(Chunk(reached, seconds))
      active = [x for x in active if not x.outcome]
      most = next_chunk(most, iterations, seconds)
  return [x.outcome or {} for x in members]


def _begin(
  runs: Sequence[dict[str, Any]], stack: contextlib.ExitStack
) -> tuple[list[_Member], list[TracedLoop]]:
  """Takes each run to its first chunk. Seeds of one kind share all that was built."""
  firsts: dict[str, tuple[Configuration, _Member]] = {}
  members: list[_Member] = []
  loops: list[TracedLoop] = []
  for given in runs:
    run, seed = RunDirectory(given['run_dir']), given['seed']
    files, bindings = given['gin_files'], given['gin_bindings']
    log = stack.enter_context(open(run.path / plan.LOG, 'a', 1, encoding='utf-8'))  # noqa: SIM115
    members.append(member := _Member(log))
    with member.turn():
      interrupts.raise_if_stop_requested()
      stored = run.record()
      kind = repr([files, bindings, checks.kind_of(run, stored, seed)])
      config, first = firsts.get(kind, (None, None))
      if not (config and first):
        seeded = [*bindings, f'Experiment.seed = {seed}']
        config = stack.enter_context(configured(files, seeded, run if stored else None))
      member.bindings = first.bindings if first else state.snapshot()
    if member.outcome:
      continue
    with member.turn():
      assert config
      gin.bind_parameter('Experiment.seed', seed)
      like = first.runner if first else None
      begun = training.begin(stack, config, run, stored, files[0], like, is_shared=True)
      if isinstance(begun, dict):
        member.outcome = {'status': 'done', 'value': begun}
        continue
      if not first:
        traced = TracedLoop.of(begun[0].last_phase.loop)
        if loops and not traced.is_like(loops[0]):
          raise UsageError('It was begun with other sizes. Resume it with --no-vmap.')
        loops.append(traced)
        firsts[kind] = config, member
      member.runner, member.which = begun[0], first.which if first else len(loops) - 1
      say(f'It is one of {len(runs)} runs in one program.')
      member.turns = stack.enter_context(contextlib.closing(_turns(*begun)))
    if not member.outcome:
      member.go_on(None)
  return members, loops


def _turns(runner: Runner, run: RunDirectory) -> Generator[int, Chunk, dict[str, Any]]:
  yield from runner.turns(run, is_shared=True)
  return runner.conclude(run)
