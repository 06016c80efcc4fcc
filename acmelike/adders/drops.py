"""Episodes that were dropped between two calls of an adder."""

import jax.numpy as jnp

from acmelike.core import Step


def with_drops_marked(stream: Step) -> Step:
  """Steps [T], in which each that its episode does not follow is a truncation.

  A source marks those itself, but not one that it had already handed over.
  """
  length, dropped = stream.episode.length, stream.episode.dropped
  if dropped is None:
    return stream
  is_cut = jnp.append(length[1:] == 1, False) & (length > 0) & ~stream.last
  episode = stream.episode._replace(dropped=dropped | is_cut)
  return stream._replace(last=stream.last | is_cut, episode=episode)
