"""Using what a run left behind: its policy, in your own loop or in an evaluation."""

import contextlib
import dataclasses
import os
import warnings
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax

from acmelike.components import replace_given
from acmelike.core import Actor, EnvironmentSpec, Learner, Tree, find
from acmelike.core.abilities import HasParamsSpec, PartlyValidated
from acmelike.core.costs import Limits
from acmelike.core.traits import LearnerTraits
from acmelike.errors import UsageError
from acmelike.evaluation.fitted_q.value_estimation import FittedQEvaluator
from acmelike.evaluation.protocols import evaluation_key
from acmelike.evaluation.safe_policy import is_clearly_over
from acmelike.evaluation.video import VideoRecorder, VideoWriter
from acmelike.experiment import settings
from acmelike.learners.common.constraints import RECIPE_FOR_LOGS
from acmelike.runs import arrays, handover, spec_files
from acmelike.runs.configuration import configured
from acmelike.runs.policy import Policy
from acmelike.runs.run_directory import BEST_VALIDATION_POLICY, Record, RunDirectory
from acmelike.sources.offline import OfflineData
from acmelike.utils.consent import trusting


class SavedAgent(NamedTuple):
  """What acting needs of a run."""

  actor: Actor
  params: Tree
  spec: EnvironmentSpec
  sample_actions: bool
  choice: handover.Choice
  learner: Learner


class SavedRun(NamedTuple):
  """A run whose gin configuration is in force. Get one from `opened`."""

  directory: RunDirectory
  record: Record
  experiment: settings.Experiment
  has_other_limit: bool = False  # Than it was trained and measured under.

  def agent(
    self,
    safe: bool | None = False,
    best_validation: bool = False,
    sample_actions: bool | None = None,
  ) -> SavedAgent:
    """The arguments are `load_policy`'s."""
    run, record, experiment, has_other_limit = self
    spec = spec_files.decode(record.spec)
    actor, learner = experiment.phase.build_agent(spec, record.num_updates)
    limits = experiment.limits_for(learner, spec.costs)
    is_constrained = settings.is_constrained(learner)
    has_environment = not experiment.dataset or (
      experiment.environment_name(record.dataset_environment) is not None
    )
    if has_other_limit and not LearnerTraits.of(learner).serves_any_limit:
      raise UsageError(
        f'The policy of {run.path} serves only the limit that it was trained under. '
        f'One from {RECIPE_FOR_LOGS} takes another cost_limit.'
      )
    if has_other_limit and safe:
      raise UsageError('No test has confirmed a policy under another cost_limit.')
    if has_other_limit and safe is None and limits:
      warnings.warn(
        f'The policy of {run.path} is unmeasured under {limits.in_words()}. Give '
        '`evaluate` the same limit.',
        stacklevel=1,
      )
    safe = False if has_other_limit else safe
    choice = handover.choose(
      run, safe, best_validation, limits, is_constrained, has_environment
    )
    usual = experiment.evaluator.sample_actions
    as_measured = choice.measured.get('sample_actions', usual)
    if sample_actions is None:
      sample_actions = as_measured
    if choice.safety and (has_other_limit or sample_actions != as_measured):
      # Its cost is another.
      counts = {k: x for k, x in choice.measured.items() if k in ('steps', 'updates')}
      choice = choice._replace(measured=counts, safety='unmeasured')
    params = read_params(run, learner, choice)
    return SavedAgent(actor, params, spec, sample_actions, choice, learner)


@contextlib.contextmanager
def opened(
  run: RunDirectory, names: Sequence[str] = (), cost_limit: Any = None
) -> Iterator[SavedRun]:
  """Build and trace its components within this. `names` are as in `configured`."""
  record = run.require_record()
  others = [] if cost_limit is None else [f'COST_LIMIT = {Limits(cost_limit).values!r}']
  with configured([run.config], others, names=names):
    yield SavedRun(run, record, settings.configured_experiment(), bool(others))


def load_policy(
  run_dir: str | os.PathLike[str],
  *,
  safe: bool | None = None,
  best_validation: bool = False,
  sample_actions: bool | None = None,
  seed: int = 0,
  trust: bool = False,
  cost_limit: Any = None,
) -> Policy:
  """Loads a run's policy.

  Args:
    run_dir: a finished or unfinished run.
    safe: by default a constrained run gives its best policy that was shown to hold
      the cost limit; failing that its best one measured within the limit, with a
      warning; and failing that an error. True takes only the first; False, the last.
    best_validation: the policy with the lowest validation loss, not the last one.
    sample_actions: draw actions, or take the mode. By default, as that policy was
      measured.
    seed: of the actions drawn.
    trust: let a run from elsewhere run the code that it names.
    cost_limit: another than the run's, for a policy that serves any.
  """
  with trusting(trust), opened(RunDirectory(run_dir), (), cost_limit) as saved:
    agent = saved.agent(safe, best_validation, sample_actions)
    actor, params, spec = agent.actor, agent.params, agent.spec
    return Policy(actor, params, spec, sample_actions=agent.sample_actions, seed=seed)


def evaluate(
  run_dir: str | os.PathLike[str],
  *,
  episodes: int | None = None,
  safe: bool | None = None,
  best_validation: bool = False,
  sample_actions: bool | None = None,
  seed: int | None = None,
  video: bool = False,
  trust: bool = False,
  cost_limit: Any = None,
) -> dict[str, Any]:
  """Evaluates a run's policy. What is not given is as in the run's own evaluations.

  A run with no environment reads its dataset again, for fitted Q evaluation. A run
  that learned a rule trains one agent on each of `episodes` held-out levels.

  Returns:
    The 'eval/...' values of a row of metrics; under a cost limit, also 'cost_limit',
    which 'policy' this is, its 'safety' and what the run 'measured' of it; and with
    `video`, the path of an episode's video.
  """
  run = RunDirectory(run_dir)
  with trusting(trust), opened(run, (), cost_limit) as saved:
    experiment, named = saved.experiment, saved.record.dataset_environment
    evaluator = experiment.evaluator.with_flags(
      episodes=episodes, sample_actions=sample_actions, seed=seed
    )
    builder, needs_policy = experiment.phase.builder, video or safe or best_validation
    if builder.no_policy and not (builder.trains_model or needs_policy):
      phase = experiment.phase.build()
      learner, source = phase.loop.learner, phase.loop.source
      subject = experiment.subject(phase.environment, None, learner, source=source)
      return evaluator.prepare(subject).run(read_params(run, learner)).values
    safe = bool(safe) if saved.has_other_limit else safe  # It is about to be measured.
    agent = saved.agent(safe, best_validation, sample_actions)
    if sample_actions is None and agent.choice.safety:
      evaluator = evaluator.with_flags(sample_actions=agent.sample_actions)
    environment, data = experiment.build_environment(named), None
    if environment is None:
      if video or episodes is not None:
        raise UsageError(
          f'{run.path} has no environment, so it takes no --video and no --episodes. '
          "Without them, its policy's value is estimated from its data."
        )
      estimator = experiment.value_estimator or FittedQEvaluator()
      experiment = dataclasses.replace(experiment, value_estimator=estimator)
      data = _same_data(saved, agent.spec)
    subject = experiment.subject(environment, agent.actor, agent.learner, named, data)
    results: dict[str, Any] = {}
    if video:
      path = run.videos / f'{agent.choice.name}.mp4'
      recorder = replace_given(experiment.video or VideoRecorder(), acting='evaluation')
      writer = VideoWriter(recorder, environment, agent.actor, agent.sample_actions)
      writer.record(agent.params, evaluation_key(evaluator.seed, experiment.seed), path)
      results['video'] = str(path)
    found = evaluator.prepare(subject).run(agent.params, agent.choice.largest_cost)
    if found.episodes and (limits := subject.limits):
      results |= limits.description() | agent.choice.description()
      if is_clearly_over(found.episodes, limits):  # Whatever the run found.
        results['safety'] = 'over the limit'
    elif data and settings.is_constrained(agent.learner):
      limits = experiment.limits_for(agent.learner, agent.spec.costs)
      assert limits
      results |= limits.description()
      results['safety'] = handover.estimated_safety(found.values, limits)
    return found.values | results


def _same_data(saved: SavedRun, spec: EnvironmentSpec) -> OfflineData:
  data = saved.experiment.load_data(saved.record.dataset_environment or '', spec)
  assert data is not None  # Only a run with a dataset can lack an environment.
  stored = saved.record.dataset_fingerprint
  if data.fingerprint() != stored and not data.had_fingerprint(stored):
    raise UsageError(
      f'The content of {data.episodes.origin} has changed since this run was trained '
      'on it. With no environment, a run is evaluated on its own data.'
    )
  return data


def read_params(
  run: RunDirectory, learner: Learner, choice: handover.Choice | None = None
) -> Tree:
  """By default, the last policy's."""
  choice = choice or handover.choose(run)
  path = run.kept.get(choice.name, run.policy)
  if known := find(HasParamsSpec, learner):
    return arrays.read_policy(path, known.params_spec())
  like = jax.eval_shape(
    lambda key: learner.params(learner.init(key)), jax.random.key(0)
  )
  params = arrays.read_policy(path, like)
  partly = find(PartlyValidated, learner)
  if partly and choice.name == BEST_VALIDATION_POLICY:
    return partly.validated_params(params, arrays.read_policy(run.policy, like))
  return params
