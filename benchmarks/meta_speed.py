"""The comparisons of speed.py for learned rules: with the machine, and with itself."""

from collections.abc import Iterator

from workloads import launch
from workloads.contest import Contest
from workloads.report import Row


def lpg(contest: Contest) -> Iterator[Row]:
  def agents(count: int) -> list[str]:
    chunks = {f'{part}.chunk_size': 16 for part in ('MetaGradientSource', 'LPGLearner')}
    return launch.as_gin({'MetaGradientSource.num_agents': count, **chunks})

  cases = {
    'LPG': ('gin/lpg.gin', agents(16)),
    'LPG, 64 agents': ('gin/lpg.gin', agents(64)),
    'Evolution': ('gin/lpg_es.gin', []),
  }
  turns = contest.size(3, 1) * contest.rounds
  found = launch.workload('meta', cases=list(cases.values()), turns=turns).result
  few, many, _ = each = found['cases']
  for name, case in zip(cases, each, strict=True):
    rates = case['rates']
    yield Row(
      f'{name}: {min(rates):.3g} to {max(rates):.3g} meta-updates/s, of '
      f'{case["steps"]:,} agent steps each. GFLOP/s in its rule',
      [rate * case['flop'] / 1e9 for rate in rates],
      found['gflops'],
      'a large matrix product',
      paired=True,
    )
  seconds = [[1e3 / rate for rate in case['rates']] for case in (many, few)]
  yield Row('LPG, 64 agents: ms an update', *seconds, '16 agents', paired=True)
  sizes = [[case['gradient_bytes'] / 1e6] for case in (many, few)]
  yield Row("LPG, 64 agents: the meta-gradient's working MB", *sizes, '16 agents')
