"""Adders: from a stream of steps to a table's items."""

from acmelike.adders.sequence import SequenceAdder

__all__ = ['SequenceAdder']
