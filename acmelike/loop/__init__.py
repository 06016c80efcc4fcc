"""The one actor/learner loop."""

from acmelike.loop.iteration import LoopState
from acmelike.loop.loop import Counts, Loop

__all__ = ['Counts', 'Loop', 'LoopState']
