"""Using what a run left behind: its policy, in your own loop or in an evaluation."""

import dataclasses
import os
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from acmelike.components import Index, check
from acmelike.core import (
  ACTION_MASK,
  Actor,
  EnvironmentSpec,
  Key,
  Learner,
  Tree,
  restart,
  transition,
  zeros_like_spec,
)
from acmelike.errors import UsageError
from acmelike.experiment import arrays, evaluation, spec_files
from acmelike.experiment.configuration import configured
from acmelike.experiment.lifetime_evaluation import Examiner, LifetimeEvaluator
from acmelike.experiment.offline import OfflineData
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

_REWARD = jax.ShapeDtypeStruct((), np.float32)


class Policy:
  """A trained policy, to call on one raw observation at a time. See `load_policy`.

  Attributes:
    spec: of the environment that it was trained on.
  """

  def __init__(
    self, actor: Actor, params: Tree, spec: EnvironmentSpec, explore: bool, key: Key
  ):
    def act(
      params: Tree, memory: Tree, key: Key, observation: Tree, reward: Any, first: Any
    ) -> Any:
      key, noise_key = jax.random.split(key)
      timestep = jax.lax.cond(
        first, lambda: restart(observation), lambda: transition(reward, observation)
      )
      noise = actor.draw_noise(noise_key, ()) if explore else None
      action, _, memory = actor.select_action(params, memory, timestep, noise)
      return action, memory, key

    self.spec = spec
    self._reads_rewards = getattr(actor, 'reads_rewards', False)
    self._params, self._key = params, key
    self._initial_memory = jax.tree.map(np.asarray, actor.initial_memory())
    self.reset()
    blank = zeros_like_spec(spec.observations)
    # Compiled now, while the run's own gin configuration is in force.
    self._act = (
      jax.jit(act).lower(params, self._memory, key, blank, 0.0, True).compile()
    )

  def reset(self) -> None:
    """Forgets the episode so far. Call it at the start of each."""
    self._memory, self._is_first = self._initial_memory, True

  def __call__(
    self, observation: Any, action_mask: Any = None, *, reward: float | None = None
  ) -> Any:
    """Returns an action that the environment accepts: an int, or a NumPy array.

    Args:
      observation: as the environment gives it.
      action_mask: for an environment that gives its mask in `info`.
      reward: that came with the observation. An RL² policy needs it, but for the first.
    """
    spec = self.spec.observations
    if isinstance(spec, Mapping) and ACTION_MASK in spec:
      if not (isinstance(observation, Mapping) and ACTION_MASK in observation):
        if action_mask is None:
          raise UsageError("This policy needs action_mask=info['action_mask'] too.")
        observation = {'observation': observation, ACTION_MASK: action_mask}
    elif action_mask is not None:
      hint = ' Give a reward by name, as reward=.' * self._reads_rewards
      raise UsageError(f'This policy was trained without action masks.{hint}')
    if reward is None and self._reads_rewards and not self._is_first:
      raise UsageError(
        'This policy learns from its rewards: call policy(observation, reward=reward). '
        'At the start of an episode, call policy.reset().'
      )
    observation = _conform(observation, spec, 'observation')
    reward = _conform(0 if reward is None else reward, _REWARD, 'reward').item()
    action, self._memory, self._key = self._act(
      self._params, self._memory, self._key, observation, reward, self._is_first
    )
    self._is_first = False
    action = np.array(action)
    return action.item() if action.dtype.kind in 'iu' and not action.shape else action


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
  record = run.require_record()
  with configured([run.config], import_paths=record.import_paths):
    experiment = configured_experiment()
    spec = spec_files.decode(record.spec)
    actor, learner = experiment.phase.build_agent(spec, record.num_updates)
    if sample_actions is None:
      sample_actions = experiment.policy_evaluator.sample_actions
    key = evaluation.stream(check('seed', seed, Index) % 2**32, evaluation.ACTING)
    params = read_params(run, learner, safe, best_validation)
    return Policy(actor, params, spec, sample_actions, key)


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
  record = run.require_record()
  with configured([run.config], import_paths=record.import_paths):
    experiment = configured_experiment()
    if isinstance(experiment.evaluator, LifetimeEvaluator):
      if video or safe or best_validation or sample_actions is not None:
        raise UsageError(
          f'{run.path} learned an update rule, so only --episodes, which counts '
          'levels, and --seed apply.'
        )
      examining = _with(experiment.evaluator, levels=episodes, seed=seed)
      loop = experiment.phase.build().loop
      lifetimes = getattr(loop.source, 'lifetimes', None)
      examiner = Examiner(examining, lifetimes, experiment.seed)
      return examiner.assess(read_params(run, loop.learner))
    evaluator = _with(
      experiment.evaluator, episodes=episodes, sample_actions=sample_actions, seed=seed
    )
    environment = experiment.build_environment(record.dataset_environment)
    spec = spec_files.decode(record.spec)
    actor, learner = experiment.phase.build_agent(spec, record.num_updates)
    params = read_params(run, learner, safe, best_validation)
    if environment is None:
      if video or episodes is not None:
        raise UsageError(
          f'{run.path} has no environment, so it cannot play '
          f'{"a video" if video else "episodes"}. Without --video and --episodes, its '
          "policy's value is estimated from its data."
        )
      experiment = dataclasses.replace(
        experiment,
        evaluator=evaluator,
        value_estimator=experiment.value_estimator or FittedQEvaluator(),
      )
      return experiment.estimate_value(_same_data(experiment, record), actor, params)
    key = evaluator.key(experiment.seed)
    results: dict[str, Any] = {}
    if video:
      recorder = dataclasses.replace(
        experiment.video or VideoRecorder(), acting='evaluation'
      )
      camera = Camera(recorder, environment, actor, evaluator.sample_actions)
      path = run.videos / f'{_policy_name(safe, best_validation)}.mp4'
      camera.record(params, key, path)
      results['video'] = str(path)
    if isinstance(evaluator, TaskEvaluator):
      examining_tasks = TaskExaminer(evaluator, environment, actor, experiment.seed)
      return examining_tasks.assess(params) | results
    limit = experiment.cost_limit_for(learner)
    if limit is not None:
      results['cost_limit'] = limit
    reference = experiment.reference_returns(environment, record.dataset_environment)
    player = evaluation.Player(evaluator, environment, actor, reference)
    variants = {
      name: evaluation.Player(evaluator, environment, variant, reference)
      for name, variant in evaluator.actors_of_variants(actor).items()
    }
    results |= evaluation.play_variants(variants, params, key)
    return player.summarize(player.play(params, key), limit) | results


def _with(evaluator: Any, **settings: Any) -> Any:
  given = {name: value for name, value in settings.items() if value is not None}
  return dataclasses.replace(evaluator, **given)


def _same_data(experiment: Experiment, record: Record) -> OfflineData:
  data = experiment.load_data()
  assert data is not None  # Only a run with a dataset can lack an environment.
  if data.fingerprint() != record.dataset_fingerprint:
    raise UsageError(
      f'The content of {data.episodes.origin} has changed since this run was trained '
      'on it. With no environment, a run is evaluated on its own data.'
    )
  return data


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


def _conform(value: Any, spec: Tree, name: str) -> Tree:
  """`value` in the containers and dtypes of `spec`."""
  if isinstance(spec, Mapping | tuple):
    keys = list(spec) if isinstance(spec, Mapping) else range(len(spec))
    try:
      raw = [value[key] for key in keys]
    except (LookupError, TypeError):
      raise UsageError(f'The {name} must have the parts {list(keys)}.') from None
    parts = [
      _conform(x, spec[k], f'{name}[{k!r}]') for k, x in zip(keys, raw, strict=True)
    ]
    if isinstance(spec, Mapping):
      return type(spec)(zip(keys, parts, strict=True))  # type: ignore[call-arg]
    return getattr(spec, '_make', tuple)(parts)
  try:
    array = np.asarray(value, jax.dtypes.canonicalize_dtype(spec.dtype))
  except (ValueError, TypeError):
    raise UsageError(f'The {name} must be an array, but is {value!r:.80}.') from None
  if array.shape != spec.shape:
    raise UsageError(f'The {name} must have shape {spec.shape}, but has {array.shape}.')
  if not np.isfinite(array).all():
    raise UsageError(f'The {name} holds NaN or infinity.')
  return array
