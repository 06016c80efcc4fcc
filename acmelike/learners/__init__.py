"""Learners, and the parts that they are made of."""

from acmelike.learners.a2c import A2CLearner
from acmelike.learners.advantages import GAE, AdvantageEstimator
from acmelike.learners.bc import BCLearner
from acmelike.learners.cpo import CPOLearner
from acmelike.learners.critic import Critic
from acmelike.learners.denoising import DenoisingLearner
from acmelike.learners.dqn import DQNLearner
from acmelike.learners.evolution import EvolutionLearner
from acmelike.learners.idql import IDQLLearner
from acmelike.learners.iql import IQLLearner
from acmelike.learners.lagrangian import LagrangianLearner
from acmelike.learners.learned_rule import LearnedRule, LearnedRuleLearner
from acmelike.learners.line_search import BacktrackingLineSearch, LineSearch
from acmelike.learners.lpg import LPGLearner
from acmelike.learners.multipliers import GradientMultiplier, Multiplier, PIDMultiplier
from acmelike.learners.plain_critic import PlainCritic
from acmelike.learners.ppo import PPOLearner
from acmelike.learners.rule_agent import RuleAgent
from acmelike.learners.sac import SACLearner
from acmelike.learners.step_solver import (
  ConjugateGradientSolver,
  LocalProblem,
  Proposal,
  StepSolver,
)
from acmelike.learners.td3_bc import TD3BCLearner
from acmelike.learners.trpo import TRPOLearner
from acmelike.learners.trust_region import TrustRegion
from acmelike.learners.twin_critic import TwinCritic

__all__ = [
  'GAE',
  'A2CLearner',
  'AdvantageEstimator',
  'BCLearner',
  'BacktrackingLineSearch',
  'CPOLearner',
  'ConjugateGradientSolver',
  'Critic',
  'DQNLearner',
  'DenoisingLearner',
  'EvolutionLearner',
  'GradientMultiplier',
  'IDQLLearner',
  'IQLLearner',
  'LPGLearner',
  'LagrangianLearner',
  'LearnedRule',
  'LearnedRuleLearner',
  'LineSearch',
  'LocalProblem',
  'Multiplier',
  'PIDMultiplier',
  'PPOLearner',
  'PlainCritic',
  'Proposal',
  'RuleAgent',
  'SACLearner',
  'StepSolver',
  'TD3BCLearner',
  'TRPOLearner',
  'TrustRegion',
  'TwinCritic',
]
