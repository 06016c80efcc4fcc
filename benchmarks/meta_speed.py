"""The comparisons of speed.py for meta-learning: with the machine, and with itself."""

from collections.abc import Iterator

from workloads import launch
from workloads.contest import Contest
from workloads.report import Row


def lpg(contest: Contest) -> Iterator[Row]:
  lpg, devices = 'gin/lpg.gin', 'gin/with/devices.gin'
  cases = {
    # First, since a CPU can be split only before JAX starts.
    'LPG on two devices': ([lpg, devices], ['Devices.count = 2']),
    'LPG': ([lpg], []),
    'LPG, 64 agents': ([lpg], ['MetaGradientSource.num_agents = 64']),
    'Evolution': (['gin/lpg_es.gin'], []),
  }
  turns = contest.size(3, 1) * contest.rounds
  found = launch.workload('meta', cases=list(cases.values()), turns=turns).result
  _, few, many, _ = each = found['cases']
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


def rl2(contest: Contest) -> Iterator[Row]:
  """The paper's network with a GRU of 128, on the 9 x 9 room."""
  bindings = launch.as_gin(
    {
      'ENV': 'xland:R1-9x9',
      'Rulesets.benchmark': 'trivial',
      'NUM_ENVS': 256,
      'Trials.steps': 512,
      'SequenceAdder.sequence_length': 32,
      'Memory.size': 128,
      'PPOLearner.num_minibatches': 4,
    }
  )
  recipe = 'gin/rl2_xland_paper.gin'
  files = {'float32': [recipe], 'bfloat16': [recipe, 'gin/with/bf16.gin']}
  found = launch.workload(
    'rl2',
    cases=[(each, bindings) for each in files.values()],
    turns=contest.size(2, 1) * contest.rounds,
    iterations=contest.size(8, 1),
  ).result
  for dtype, case in zip(files, found['cases'], strict=True):
    title = f'RL², {dtype}: steps/s'
    yield Row(title, case['rates'], found['bare'], 'the bare environment', paired=True)
    limit = [rate / case['flop'] for rate in found[dtype]]
    against = f'{case["flop"] / 1e6:.3g} MFLOP a step, as one large {dtype} product'
    yield Row(title, case['rates'], limit, against, paired=True)
