"""Actors: from parameters and a time step to an action."""

from acmelike.actors.budget import BudgetActor
from acmelike.actors.d4rl import D4RLActor
from acmelike.actors.diffusion import DiffusionActor
from acmelike.actors.epsilon_greedy import EpsilonGreedyActor, QNetwork
from acmelike.actors.feed_forward import FeedForwardActor
from acmelike.actors.random import RandomActor
from acmelike.actors.recurrent import RecurrentActor
from acmelike.actors.spending import SpendingActor
from acmelike.actors.with_logits import LogitsActor

__all__ = [
  'BudgetActor',
  'D4RLActor',
  'DiffusionActor',
  'EpsilonGreedyActor',
  'FeedForwardActor',
  'LogitsActor',
  'QNetwork',
  'RandomActor',
  'RecurrentActor',
  'SpendingActor',
]
