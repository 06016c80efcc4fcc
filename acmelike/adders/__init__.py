"""Adders: from a stream of steps to the items that tables hold."""

from acmelike.adders.n_step import NStepAdder
from acmelike.adders.outlook import OutlookAdder
from acmelike.adders.scaled_rewards import ScaledRewards
from acmelike.adders.sequence import SequenceAdder, episode_windows
from acmelike.adders.spending import SpendingAdder

__all__ = [
  'NStepAdder',
  'OutlookAdder',
  'ScaledRewards',
  'SequenceAdder',
  'SpendingAdder',
  'episode_windows',
]
