"""The one actor/learner loop."""

from acmelike.loop.loop import Counts, Loop, LoopState

__all__ = ['Counts', 'Loop', 'LoopState']
