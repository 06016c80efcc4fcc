"""Learners, and the parts that they are made of."""

from acmelike.learners.advantages import GAE, AdvantageEstimator
from acmelike.learners.bc import BCLearner
from acmelike.learners.cpo import CPOLearner
from acmelike.learners.critic import Critic
from acmelike.learners.iql import IQLLearner
from acmelike.learners.lagrangian import LagrangianLearner
from acmelike.learners.line_search import BacktrackingLineSearch, LineSearch
from acmelike.learners.multipliers import GradientMultiplier, Multiplier, PIDMultiplier
from acmelike.learners.ppo import PPOLearner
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
  'AdvantageEstimator',
  'BCLearner',
  'BacktrackingLineSearch',
  'CPOLearner',
  'ConjugateGradientSolver',
  'Critic',
  'GradientMultiplier',
  'IQLLearner',
  'LagrangianLearner',
  'LineSearch',
  'LocalProblem',
  'Multiplier',
  'PIDMultiplier',
  'PPOLearner',
  'Proposal',
  'StepSolver',
  'TD3BCLearner',
  'TRPOLearner',
  'TrustRegion',
  'TwinCritic',
]
