"""Decides whether actions are discrete."""

import dataclasses

import numpy as np

from acmelike.datasets.episodes import Episodes
from acmelike.errors import UsageError

_MOST_GUESSED = 20  # Whole numbers beyond it are more likely a setting than a choice.


def infer_action_type(episodes: Episodes, discrete: bool | None) -> Episodes:
  """Makes real-valued actions int32, if they are discrete or look it."""
  actions, guesses = episodes.actions, episodes.guesses
  if discrete is False or (discrete is None and actions[0].size > 1):
    return episodes
  with np.errstate(invalid='ignore'):
    whole = actions.astype(np.int32)
  wrong = whole != actions
  if discrete is None:
    if wrong.any():
      return episodes
    discrete = bool(whole.min() >= 0 and whole.max() < _MOST_GUESSED)
    guesses += (
      f'Actions are whole numbers from {whole.min()} to {whole.max()}, and are taken '
      f'to be {"discrete" if discrete else "continuous"}. '
      f'Layout.discrete_actions = {not discrete} changes that.',
    )
  elif wrong.any():
    step, element = divmod(int(np.argmax(wrong)), actions[0].size)
    column = episodes.action_columns[element % len(episodes.action_columns)]
    raise UsageError(
      f'{episodes.locate(step)}, column {column!r}: {actions[step].flat[element]:g} is '
      'not a whole number, but the actions are discrete.'
    )
  if discrete:
    actions = whole.reshape(-1) if actions[0].size == 1 else whole
  return dataclasses.replace(episodes, actions=actions, guesses=guesses)
