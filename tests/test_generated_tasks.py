"""The optima that benchmarks/untuned.py scores against."""

import importlib

import jax
import numpy as np
import pytest
from scipy import optimize, sparse

from acmelike import core
from acmelike.actors import RandomActor
from acmelike.evaluation.episodes import EpisodeRunner, Evaluator
from tests import commands


@pytest.fixture
def tasks(monkeypatch):
  monkeypatch.syspath_prepend(commands.ROOT / 'benchmarks')
  return importlib.import_module('workloads.constrained_tasks')


@pytest.mark.parametrize('seed', [2, 22, 24, 36])
def test_the_optimum_is_that_of_the_linear_programme(tasks, seed):
  task = tasks.generate(seed)
  [reward], [cost], [successor] = task.tables
  (size, choices), steps = reward.shape, len(task.ends)
  leaving = sparse.kron(sparse.eye(steps * size), np.ones(choices))
  going_on = sparse.diags(1 - task.ends[:-1], -1)
  arriving = sparse.kron(going_on, successor.reshape(-1, size).T)
  limit = task.figures.limit / task.cost_unit / (task.rarity or 1)
  best = optimize.linprog(
    -np.tile(reward.ravel(), steps),
    A_ub=[np.tile(cost.ravel(), steps)],
    b_ub=[limit],
    A_eq=leaving - arriving,
    b_eq=np.arange(steps * size) == 0,
  )
  assert task.figures.optimum == pytest.approx(-best.fun * task.reward_unit, rel=1e-3)


@pytest.mark.parametrize('seed', [2, 12, 44])
def test_random_play_earns_and_pays_what_the_tables_say(tasks, seed):
  task = tasks.generate(seed)
  actor = RandomActor(core.make_environment_spec(task))
  runner = EpisodeRunner(Evaluator(4000, sample_actions=True), task, actor)
  found, (*_, earned, paid) = runner.play((), jax.random.key(0)), task.figures
  for values, mean in (found.reward, earned), (found.cost, paid):
    assert values.mean() == pytest.approx(mean, abs=4 * values.std() / 4000**0.5)
