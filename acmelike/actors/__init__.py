"""Actors: from parameters and a time step to an action."""

from acmelike.actors.feed_forward import FeedForwardActor

__all__ = ['FeedForwardActor']
