"""Using what a run left behind: its policy, in your own loop or in an evaluation."""

import contextlib
import dataclasses
import os
import pathlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax

from acmelike.core import Actor, EnvironmentSpec, Learner, Tree
from acmelike.errors import UsageError
from acmelike.experiment import arrays, evaluation, spec_files
from acmelike.experiment.configuration import configured
from acmelike.experiment.evaluation import Evaluator
from acmelike.experiment.lifetime_evaluation import Examiner, LifetimeEvaluator
from acmelike.experiment.policy import Policy
from acmelike.experiment.run_directory import (
  BEST_VALIDATION_POLICY,
  SAFE_POLICY,
  Record,
  RunDirectory,
)
from acmelike.experiment.settings import Experiment, configured_experiment
from acmelike.experiment.task_evaluation import TaskEvaluator, TaskExaminer
from acmelike.experiment.value_estimation import FittedQEvaluator
from acmelike.experiment.video import Camera, VideoRecorder


class SavedAgent(NamedTuple):
  """What acting needs of a run, and where it came from."""

  actor: Actor
  params: Tree
  spec: EnvironmentSpec
  sample_actions: bool
  name: str  # Of the policy's file, without its suffix.
  learner: Learner
  experiment: Experiment
  record: Record


class SavedRun(NamedTuple):
  """A run whose gin configuration is in force. Get one from `opened`."""

  directory: RunDirectory
  record: Record
  experiment: Experiment

  def agent(
    self,
    safe: bool = False,
    best_validation: bool = False,
    sample_actions: bool | None = None,
  ) -> SavedAgent:
    """The arguments are `load_policy`'s."""
    run, record, experiment = self
    spec = spec_files.decode(record.spec)
    actor, learner = experiment.phase.build_agent(spec, record.num_updates)
    if sample_actions is None:
      sample_actions = experiment.policy_evaluator.sample_actions
    params = read_params(run, learner, safe, best_validation)
    name = _policy_name(safe, best_validation)
    return SavedAgent(
      actor, params, spec, sample_actions, name, learner, experiment, record
    )


@contextlib.contextmanager
def opened(run: RunDirectory) -> Iterator[SavedRun]:
  """Build and trace its parts within this. It imports what config.gin names."""
  record = run.require_record()
  with configured([run.config], import_paths=record.import_paths):
    yield SavedRun(run, record, configured_experiment())


@contextlib.contextmanager
def saved_agent(
  run: RunDirectory, safe: bool, best_validation: bool, sample_actions: bool | None
) -> Iterator[SavedAgent]:
  """Trace the actor within this, while the run's gin configuration is in force."""
  with opened(run) as saved:
    yield saved.agent(safe, best_validation, sample_actions)


def load_policy(
  run_dir: str | os.PathLike[str],
  *,
  safe: bool = False,
  best_validation: bool = False,
  sample_actions: bool | None = None,
  seed: int = 0,
) -> Policy:
  """Loads a run's policy. This imports the modules that the run's config.gin names.

  Args:
    run_dir: a finished or unfinished run.
    safe: the best policy that was shown to hold the cost limit, not the last one.
    best_validation: the policy with the lowest validation loss, not the last one.
    sample_actions: draw actions, or take the mode. By default, as the run evaluates.
    seed: of the actions drawn.
  """
  run = RunDirectory(run_dir)
  with saved_agent(run, safe, best_validation, sample_actions) as agent:
    actor, params, spec = agent.actor, agent.params, agent.spec
    return Policy(actor, params, spec, sample_actions=agent.sample_actions, seed=seed)


def evaluate(
  run_dir: str | os.PathLike[str],
  *,
  episodes: int | None = None,
  safe: bool = False,
  best_validation: bool = False,
  sample_actions: bool | None = None,
  seed: int | None = None,
  video: bool = False,
) -> dict[str, Any]:
  """Evaluates a run's policy. What is not given is as in the run's own evaluations.

  A run with no environment reads its dataset again, for fitted Q evaluation. A run
  that learned a rule trains one agent on each of `episodes` held-out levels.

  Returns:
    The 'eval/...' values of a row of metrics; also 'cost_limit', where there is one,
    and with `video`, the path of an episode's video.
  """
  run = RunDirectory(run_dir)
  with opened(run) as saved:
    experiment = saved.experiment
    if isinstance(experiment.evaluator, LifetimeEvaluator):
      if video or safe or best_validation or sample_actions is not None:
        raise UsageError(
          f'{run.path} learned an update rule, so only --episodes, which counts '
          'levels, and --seed apply.'
        )
      return _examine_rule(
        saved, _with(experiment.evaluator, levels=episodes, seed=seed)
      )
    evaluator = _with(
      experiment.evaluator, episodes=episodes, sample_actions=sample_actions, seed=seed
    )
    agent = saved.agent(safe, best_validation)
    environment = experiment.build_environment(saved.record.dataset_environment)
    if environment is None:
      if video or episodes is not None:
        raise UsageError(
          f'{run.path} has no environment, so it cannot play '
          f'{"a video" if video else "episodes"}. Without --video and --episodes, its '
          "policy's value is estimated from its data."
        )
      return _estimate_value(agent, evaluator)
    if not video:
      return _play(agent, evaluator, environment)
    path = run.videos / f'{agent.name}.mp4'
    _record_video(agent, evaluator, environment, path)
    return _play(agent, evaluator, environment) | {'video': str(path)}


def _with(evaluator: Any, **settings: Any) -> Any:
  given = {name: value for name, value in settings.items() if value is not None}
  return dataclasses.replace(evaluator, **given)


def _examine_rule(saved: SavedRun, evaluator: LifetimeEvaluator) -> dict[str, float]:
  loop = saved.experiment.phase.build().loop
  lifetimes = getattr(loop.source, 'lifetimes', None)
  examiner = Examiner(evaluator, lifetimes, saved.experiment.seed)
  return examiner.assess(read_params(saved.directory, loop.learner))


def _estimate_value(agent: SavedAgent, evaluator: Evaluator) -> dict[str, float]:
  estimator = agent.experiment.value_estimator or FittedQEvaluator()
  experiment = dataclasses.replace(
    agent.experiment, evaluator=evaluator, value_estimator=estimator
  )
  data = experiment.load_data()
  assert data is not None  # Only a run with a dataset can lack an environment.
  if data.fingerprint() != agent.record.dataset_fingerprint:
    raise UsageError(
      f'The content of {data.episodes.origin} has changed since this run was trained '
      'on it. With no environment, a run is evaluated on its own data.'
    )
  return experiment.estimate_value(data, agent.actor, agent.params)


def _record_video(
  agent: SavedAgent, evaluator: Evaluator, environment: Any, path: pathlib.Path
) -> None:
  recorder = _with(agent.experiment.video or VideoRecorder(), acting='evaluation')
  camera = Camera(recorder, environment, agent.actor, evaluator.sample_actions)
  camera.record(agent.params, evaluator.key(agent.experiment.seed), path)


def _play(agent: SavedAgent, evaluator: Evaluator, environment: Any) -> dict[str, Any]:
  experiment, actor, params = agent.experiment, agent.actor, agent.params
  if isinstance(evaluator, TaskEvaluator):
    return TaskExaminer(evaluator, environment, actor, experiment.seed).assess(params)
  named, key = agent.record.dataset_environment, evaluator.key(experiment.seed)
  reference = experiment.reference_returns(environment, named)
  player = evaluation.Player(evaluator, environment, actor, reference)
  variants = evaluation.players_of_variants(evaluator, environment, actor, reference)
  limit = experiment.cost_limit_for(agent.learner)
  results = player.summarize(player.play(params, key), limit)
  if limit is not None and 'eval/cost' in results:
    results['cost_limit'] = limit
  return results | evaluation.play_variants(variants, params, key)


def _policy_name(safe: bool, best_validation: bool) -> str:
  if safe and best_validation:
    raise UsageError('Ask for the safe policy or the best-validation one, not both.')
  return (
    SAFE_POLICY if safe else BEST_VALIDATION_POLICY if best_validation else 'policy'
  )


def read_params(
  run: RunDirectory, learner: Learner, safe: bool = False, best_validation: bool = False
) -> Tree:
  path = run.kept.get(_policy_name(safe, best_validation), run.policy)
  if safe and not path.exists():
    raise UsageError(
      f'{run.path} has no safe policy: none of its policies was shown to hold a cost '
      'limit.'
    )
  if best_validation and not path.exists():
    raise UsageError(
      f'{run.path} has no best-validation policy: it has scored no held-out episodes.'
    )
  if run.model.exists() and not run.policy.exists():
    raise UsageError(f'{run.path} has trained only a trajectory model, and no policy.')
  if hasattr(learner, 'params_spec'):
    return arrays.read_policy(path, learner.params_spec())
  like = jax.eval_shape(
    lambda key: learner.params(learner.init(key)), jax.random.key(0)
  )
  params = arrays.read_policy(path, like)
  if best_validation and hasattr(learner, 'validated_params'):
    return learner.validated_params(params, arrays.read_policy(run.policy, like))
  return params
