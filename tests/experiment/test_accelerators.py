"""Recipes on a GPU; and without one, what can be known of them there."""

import re

import jax
import jax.extend
import jax.numpy as jnp
import numpy as np
import pytest

import acmelike
from acmelike.experiment import training
from acmelike.experiment.settings import configured_experiment
from acmelike.runs.configuration import configured
from acmelike.utils import machine
from benchmarks.workloads import pairings

needs_gpu = pytest.mark.skipif(not machine.may_use_accelerator(), reason='no GPU')
FAMILIES = (
  *('ppo', 'cpo', 'impala', 'ppo_recurrent', 'rainbow', 'r2d2', 'sac_lagrangian'),
  *('iql_finetune', 'idql', 'pgd', 'rl2_bandit', 'groove', 'lpg_es', 'learned_rule'),
)


def primitives(jaxpr):
  yield from (x.primitive.name for x in jaxpr.eqns)
  for inner in jax.extend.core.subjaxprs(jaxpr):
    yield from primitives(inner)


def transfers_on_cuda(function, *arguments):
  traced = jax.jit(function).trace(*arguments)
  text = ' '.join(primitives(traced.jaxpr.jaxpr))
  if '_callback' not in text:  # Only a machine with a GPU can lower one for it.
    text = traced.lower(lowering_platforms=('cuda',)).as_text()
  return set(re.findall(r'_callback|stablehlo\.(?:send|recv|infeed|outfeed)', text))


def test_a_call_to_the_host_would_be_found():
  def step(_, x):
    return jax.pure_callback(np.sin, x, x)

  assert transfers_on_cuda(lambda x: jax.lax.fori_loop(0, 2, step, x), jnp.ones(1))


@pytest.fixture(scope='module')
def datasets(tmp_path_factory):
  return tmp_path_factory.mktemp('datasets')


@pytest.mark.parametrize('recipe', pairings.RECIPES)
def test_the_loop_lowers_for_cuda_with_no_host_transfer(recipe, datasets, monkeypatch):
  monkeypatch.setattr(jax, 'default_backend', lambda: 'gpu')  # Leave the CPU's paths.
  with (
    configured([f'gin/{recipe}.gin'], pairings.small_run(recipe, (), datasets)),
    training.built(configured_experiment(), None, None) as runner,
  ):
    for stage in runner._stages:
      assert not transfers_on_cuda(stage.built.loop.iterate, stage.shapes)


@needs_gpu
@pytest.mark.parametrize('recipe', FAMILIES)
def test_on_a_gpu_a_resumed_run_equals_an_unbroken_one(recipe, tmp_path, optimized):
  setting = f'gin/{recipe}.gin', pairings.small_run(recipe, (), tmp_path)
  whole, broken = tmp_path / 'whole', tmp_path / 'broken'
  with jax.default_matmul_precision('default'):
    last = acmelike.train(*setting, run_dir=whole)
    stop = pairings.stop_once_it_learns
    stopped = acmelike.train(*setting, run_dir=broken, callbacks=stop)
    acmelike.train(run_dir=broken)
  assert 0 < stopped['updates'] < last['updates']
  with np.load(whole / 'policy.npz') as one, np.load(broken / 'policy.npz') as other:
    np.testing.assert_equal(dict(one), dict(other))
  if recipe not in ('groove', 'lpg_es'):
    policy = acmelike.load_policy(whole, safe=False)
    observation = jax.tree.map(lambda x: x.generate_value(), policy.spec.observations)
    action = policy(observation, reward=0.0, cost=0.0)
    assert np.isfinite(action).all()
