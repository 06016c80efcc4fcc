"""Tables: where items wait between a source and a learner."""

from acmelike.replay.queue import Queue

__all__ = ['Queue']
