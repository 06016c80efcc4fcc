"""Adders: from a stream of steps to the items that tables hold."""

from acmelike.adders.n_step import NStepAdder
from acmelike.adders.scaled_rewards import ScaledRewards
from acmelike.adders.sequence import SequenceAdder, episode_windows

__all__ = ['NStepAdder', 'ScaledRewards', 'SequenceAdder', 'episode_windows']
