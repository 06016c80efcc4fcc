import jax
import pytest

from acmelike.core import compiling
from acmelike.experiment import Phase
from acmelike.loop import drivers
from acmelike.runs.configuration import configured
from tests import fakes


@pytest.fixture
def optimising():
  before = jax.config.values['jax_disable_most_optimizations']
  jax.config.update('jax_disable_most_optimizations', False)
  yield
  jax.config.update('jax_disable_most_optimizations', before)


@pytest.mark.parametrize('is_known', [True, False])
def test_options_that_xla_lacks_are_left_out(optimising, monkeypatch, is_known):
  if jax.default_backend() != 'cpu':
    pytest.skip('These options are for CPUs.')
  option = 'xla_cpu_multi_thread_eigen' if is_known else 'xla_no_such_option', True
  monkeypatch.setattr(compiling, '_WITHOUT_YNN', option)
  options = compiling.compiler_options(only_batches=True)
  assert (option in options.items()) == is_known
  assert jax.jit(lambda x: x + 1, compiler_options=options)(1) == 2


@pytest.mark.parametrize('batch_size', [None, 64, len, (256, 2)])
def test_small_or_odd_batch_sizes_change_nothing(optimising, batch_size):
  options = compiling.compiler_options(batch_size=batch_size)
  assert options == compiling.compiler_options()


@pytest.mark.parametrize(
  ('recipe', 'bindings', 'expected'),
  [
    ('dqn', [], ['_WHOLE_KERNELS', '_IN_TURN', '_NO_YNN_CONVOLUTIONS']),
    ('ppo', [], ['_WHOLE_KERNELS', '_NO_YNN_CONVOLUTIONS']),
    ('ppo', ['NUM_ENVS = 256'], ['_WITHOUT_YNN']),
    ('td3', ['MLPTorso.hidden_sizes = (256, 256)'], ['_NO_YNN_CONVOLUTIONS']),
  ],
)
def test_the_loops_options_follow_its_sizes(optimising, recipe, bindings, expected):
  if jax.default_backend() != 'cpu':
    pytest.skip('These options are for CPUs.')
  with configured([f'gin/{recipe}.gin'], bindings):
    options = drivers.options_for(Phase().build().loop.iteration).items()
  names = '_WHOLE_KERNELS', '_IN_TURN', '_NO_YNN_CONVOLUTIONS', '_WITHOUT_YNN'
  assert [name for name in names if vars(compiling)[name] in options] == expected


def test_its_options_change_no_bit_of_sac(optimising, monkeypatch):
  if jax.default_backend() != 'cpu':
    pytest.skip('These options are for CPUs.')

  def train():
    with configured(['gin/sac.gin'], ['UniformTable.min_size = 1']):
      loop = Phase().build().loop
      return loop.run(loop.init(jax.random.key(0)), 3)

  assert compiling._FEWER_COPIES in compiling.compiler_options(batch_size=256).items()
  with_option = train()
  monkeypatch.setattr(compiling, '_is_known', lambda *_: False)
  fakes.assert_identical(with_option, train())


@pytest.mark.parametrize(
  ('flags', 'expected'),
  [
    ('', {'xla_gpu_deterministic_ops': True}),
    ('--xla_gpu_deterministic_ops=false', {}),
  ],
)
def test_a_gpu_is_deterministic_unless_the_user_chose(monkeypatch, flags, expected):
  jax.jit(lambda: 0)()  # XLA reads its flags once, at its first compilation.
  monkeypatch.setattr(jax, 'default_backend', lambda: 'gpu')
  monkeypatch.setenv('XLA_FLAGS', flags)
  assert compiling.compiler_options() == expected
  assert jax.jit(lambda x: x + 1, compiler_options=expected)(1) == 2
