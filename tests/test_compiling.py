import jax
import pytest

from acmelike.core import compiling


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
