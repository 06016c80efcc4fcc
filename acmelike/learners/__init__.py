"""Learners, and the components that they are made of.

A learner's `num_updates` is the horizon of its schedules, and a phase supplies it.
"""

from typing import TYPE_CHECKING

from acmelike.learners.common.advantages import GAE, AdvantageEstimator
from acmelike.learners.common.conservatism import ConservativePenalty
from acmelike.learners.common.critic import Critic, PlainCritic
from acmelike.learners.common.hazards import HazardModel
from acmelike.learners.common.multipliers import (
  GradientMultiplier,
  Multiplier,
  PIDMultiplier,
)
from acmelike.learners.common.munchausen import Munchausen
from acmelike.learners.common.retrace import Retrace
from acmelike.learners.common.twin_critic import TwinCritic
from acmelike.learners.common.vtrace import VTrace
from acmelike.learners.meta.disco import DiscoLearner
from acmelike.learners.meta.evolution import EvolutionLearner
from acmelike.learners.meta.learned_rule import LearnedRule, LearnedRuleLearner
from acmelike.learners.meta.lpg import LPGLearner
from acmelike.learners.meta.rule_agent import RuleAgent
from acmelike.learners.meta.teaching import TeachingLearner
from acmelike.learners.off_policy.dqn import DQNLearner
from acmelike.learners.off_policy.pqn import PQNLearner
from acmelike.learners.off_policy.sac import SACLearner
from acmelike.learners.off_policy.td3 import TD3Learner
from acmelike.learners.offline.bc import BCLearner
from acmelike.learners.offline.denoising import DenoisingLearner
from acmelike.learners.offline.idql import IDQLLearner
from acmelike.learners.offline.iql import IQLLearner
from acmelike.learners.offline.safe_iql import SafeIQLLearner
from acmelike.learners.offline.td3_bc import TD3BCLearner
from acmelike.learners.on_policy.a2c import A2CLearner
from acmelike.learners.on_policy.cpo import CPOLearner
from acmelike.learners.on_policy.lagrangian import LagrangianLearner
from acmelike.learners.on_policy.line_search import BacktrackingLineSearch, LineSearch
from acmelike.learners.on_policy.ppo import PPOLearner
from acmelike.learners.on_policy.step_solver import (
  ConjugateGradientSolver,
  LocalProblem,
  Proposal,
  StepSolver,
)
from acmelike.learners.on_policy.trpo import TRPOLearner
from acmelike.learners.on_policy.trust_region import TrustRegion
from acmelike.learners.wrappers.cost_critic import CostCritic
from acmelike.learners.wrappers.cost_limited import CostLimited

__all__ = [
  'GAE',
  'A2CLearner',
  'AdvantageEstimator',
  'BCLearner',
  'BacktrackingLineSearch',
  'CPOLearner',
  'ConjugateGradientSolver',
  'ConservativePenalty',
  'CostCritic',
  'CostLimited',
  'Critic',
  'DQNLearner',
  'DenoisingLearner',
  'DiscoLearner',
  'EvolutionLearner',
  'GradientMultiplier',
  'HazardModel',
  'IDQLLearner',
  'IQLLearner',
  'LPGLearner',
  'LagrangianLearner',
  'LearnedRule',
  'LearnedRuleLearner',
  'LineSearch',
  'LocalProblem',
  'Multiplier',
  'Munchausen',
  'PIDMultiplier',
  'PPOLearner',
  'PQNLearner',
  'PlainCritic',
  'Proposal',
  'Retrace',
  'RuleAgent',
  'SACLearner',
  'SafeIQLLearner',
  'StepSolver',
  'TD3BCLearner',
  'TD3Learner',
  'TRPOLearner',
  'TeachingLearner',
  'TrustRegion',
  'TwinCritic',
  'VTrace',
]

if TYPE_CHECKING:  # Mypy proves that each is a `Learner[its state, its params, item]`.
  from acmelike.core import Learner, Step, Transition
  from acmelike.core.protocols import Item, Params, State
  from acmelike.learners.meta import evolution, lpg, teaching
  from acmelike.learners.offline import fitted_q

  def _item(learner: type[Learner[State, Params, Item]]) -> Item: ...

  _on_policy: list[Step] = [_item(A2CLearner), _item(PPOLearner), _item(TRPOLearner)]
  _constrained: list[Step] = [_item(CPOLearner), _item(LagrangianLearner)]
  _others: list[Step] = [_item(LearnedRuleLearner), _item(DenoisingLearner)]
  _replayed: Step = _item(DiscoLearner)
  _off_policy: list[Transition] = [_item(DQNLearner), _item(SACLearner)]
  _more_off_policy: tuple[Transition, Step] = _item(TD3Learner), _item(PQNLearner)
  _cloning: list[Transition] = [_item(BCLearner), _item(TD3BCLearner)]
  _implicit: list[Transition] = [_item(IQLLearner), _item(IDQLLearner)]
  _safe: Transition = _item(SafeIQLLearner)
  _window: lpg.Window = _item(LPGLearner)
  _trial: evolution.PairedTrial = _item(EvolutionLearner)
  _lesson: teaching.Lesson = _item(TeachingLearner)
  _backup: fitted_q.Backup = _item(fitted_q.FittedQLearner)
