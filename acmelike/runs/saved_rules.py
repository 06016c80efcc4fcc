"""The update rule that a run has learned."""

import os
import pathlib
import re

import gin
import jax

from acmelike.components import check
from acmelike.config import recipe_files
from acmelike.errors import UsageError
from acmelike.learners import LearnedRule
from acmelike.networks.update_rule import UpdateRule, rule_with_shapes
from acmelike.runs import arrays
from acmelike.runs.run_directory import RunDirectory

_SHIPPED = pathlib.Path(__file__).with_name('shipped_rule.npz')
_MAX_BYTES = 2**28


@gin.configurable
def load_rule(
  run_dir: str | os.PathLike[str] | None = None, network: UpdateRule | None = None
) -> LearnedRule:
  """Reads a run's latest rule. None of the run's modules is imported.

  Args:
    run_dir: a finished or unfinished run. By default, the rule that ships.
    network: needed only for a subclass of `UpdateRule`; the sizes of the usual one are
      read from its weights.
  """
  path = _SHIPPED
  if check('RULE', run_dir, str | os.PathLike | None) is not None:
    run = RunDirectory(run_dir or '')
    if not run.policy.exists():
      run.require_record()
    path = run.policy
    _check_class(run, type(network) if network else UpdateRule)
  stored, version = arrays.read_arrays(path, _MAX_BYTES)
  network = network or rule_with_shapes({name: x.shape for name, x in stored.items()})
  if network is None:
    raise UsageError(
      f'{run_dir} holds no update rule: it trained a policy. For the recipes that '
      'learn a rule, see docs/meta-learning.md.'
    )
  like = jax.eval_shape(network.init, jax.random.key(0))
  return LearnedRule(network, arrays.to_params(stored, version, like, path))


def _check_class(run: RunDirectory, given: type) -> None:
  """A subclass may have the usual weights, and yet compute something else."""
  config = recipe_files.read(run.config) if run.config.exists() else ''
  found = re.search(r'RuleAgent\.rule =[\s\\]*@[\w/.]*?(\w+)\(', config)
  if found and found[1] != given.__name__:
    raise UsageError(
      f'{run.path} learned a {found[1]}, not a {given.__name__}. Import its module, '
      f'and bind load_rule.network = @{found[1]}().'
    )
