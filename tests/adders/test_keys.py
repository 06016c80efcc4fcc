"""An adder that asks for a key gets a fresh one, wherever it is used."""

import jax
import numpy as np

import acmelike
from acmelike import core, testing
from acmelike.actors import RandomActor
from acmelike.adders import ScaledRewards
from acmelike.datasets.items import Adding
from acmelike.sources import EnvironmentSource, record_episodes

KEY = jax.random.key(0)
WALK = testing.LineWalk()
ACTOR = RandomActor(core.make_environment_spec(WALK))


@acmelike.component
class Lottery:
  needs_key, period = True, 4

  def init(self, step_spec):
    return ()

  def add(self, state, steps, key):
    tickets = jax.random.bits(key, steps.reward.shape)
    return state, core.Items(tickets, steps.episode.length > 0)


def test_each_environment_and_call_has_its_own_key():
  testing.check_adder(Lottery())
  source = EnvironmentSource(WALK, ACTOR, ScaledRewards(Lottery()), 3)
  testing.check_source(source, ())
  state = source.init(KEY, ())
  tickets = [source.produce(state, (), key)[1].data for key in jax.random.split(KEY)]
  assert len(np.unique(tickets)) == 2 * 3 * 4


def test_a_datasets_keys_follow_the_seed():
  episodes = record_episodes(WALK, ACTOR, (), KEY, episodes=3)
  first, again, other = (
    Adding(episodes, np.arange(3), episodes.terminated, Lottery(), seed).on_device()
    for seed in (1, 1, 2)
  )
  assert len(first) == len(episodes.rewards)
  assert (first == again).all() and (first != other).all()
