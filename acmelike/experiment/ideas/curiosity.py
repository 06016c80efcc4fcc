"""The overlay of gin/with/curiosity.gin."""

from collections.abc import Callable

from acmelike.components import component, parameter_names
from acmelike.core import Learner
from acmelike.core.assembly import Assembly
from acmelike.errors import UsageError
from acmelike.learners.wrappers.curious import Curious


@component
class Curiosity:
  """A bonus for new observations, for any learner of its own experience.

  Attributes:
    wrapper: constructs the learner that adds it, given the recipe's `learner`.
  """

  wrapper: Callable[..., Learner] = Curious

  def build(self, assembly: Assembly, inner: Callable[[], None]) -> None:
    source = assembly.phase['source']
    if source and assembly.phase['builder'].no_policy:
      raise UsageError(
        "gin/with/curiosity.gin adds to the rewards of a policy's learner, but this "
        'recipe trains no policy of its own. Leave it out.'
      )
    if not source or 'environment' not in parameter_names(source):
      raise UsageError(
        'gin/with/curiosity.gin rewards an agent for finding new observations, but '
        'this recipe learns from a dataset, at least at first. There the bonus would '
        'favour what the data says least about. Leave it out.'
      )
    inner()
    assembly.wrap('learner', self.wrapper)
