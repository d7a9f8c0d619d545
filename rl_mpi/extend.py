"""All that a method of your own is built from. docs/extending.md is the guide, and docs/api.md lists the members."""

from rl_mpi.algorithms.actor_learner.appo import APPO, APPOConfig
from rl_mpi.algorithms.actor_learner.impala import IMPALA, IMPALAConfig
from rl_mpi.algorithms.base import PolicyGradientAlgorithm
from rl_mpi.algorithms.multi_agent.macpo import MACPO, MACPOConfig
from rl_mpi.algorithms.multi_agent.maddpg import MADDPG, MADDPGConfig
from rl_mpi.algorithms.multi_agent.mappo import IPPO, MAPPO, IPPOConfig, MAPPOConfig
from rl_mpi.algorithms.off_policy.cvpo import CVPO, CVPOConfig
from rl_mpi.algorithms.off_policy.ddpg import DDPG, DDPGPER, DDPGConfig, DDPGPERConfig
from rl_mpi.algorithms.off_policy.sac import SAC, SACConfig
from rl_mpi.algorithms.off_policy.td3 import TD3, TD3Config
from rl_mpi.algorithms.offline.bc_safe import BCSafe, BCSafeConfig
from rl_mpi.algorithms.offline.caps import CAPS, CAPSConfig
from rl_mpi.algorithms.on_policy.base import episode_cost_advantage
from rl_mpi.algorithms.on_policy.c_trpo import CTRPO, CTRPOConfig
from rl_mpi.algorithms.on_policy.cpo import CPO, CPOConfig, keeps_constraints
from rl_mpi.algorithms.on_policy.crpo import CRPO, CRPOConfig
from rl_mpi.algorithms.on_policy.cup import CUP, CUPConfig
from rl_mpi.algorithms.on_policy.focops import FOCOPS, FOCOPSConfig
from rl_mpi.algorithms.on_policy.ipo import IPO, IPOConfig
from rl_mpi.algorithms.on_policy.iwpg import IWPG, IWPGConfig
from rl_mpi.algorithms.on_policy.npg import NPG, NPGConfig
from rl_mpi.algorithms.on_policy.p3o import P3O, P3OConfig
from rl_mpi.algorithms.on_policy.pcpo import PCPO, PCPOConfig
from rl_mpi.algorithms.on_policy.ppo import PPO, PPOConfig
from rl_mpi.algorithms.on_policy.sgd import sgd_update
from rl_mpi.algorithms.on_policy.trpo import PDO, TRPO, PDOConfig, TRPOConfig
from rl_mpi.algorithms.on_policy.trust_region import Surrogates, fisher_vector_product, line_search, natural_gradients
from rl_mpi.config.options import Count, Fraction, NonNegative, Positive
from rl_mpi.constraints.config import ConstraintConfig, DualAscentConfig, PIDConfig
from rl_mpi.constraints.constraint import Constraint
from rl_mpi.constraints.lagrangian import Multiplier
from rl_mpi.envs.task import TaskSpec
from rl_mpi.experience.batch import Batch
from rl_mpi.experience.replay import Replay, Sample
from rl_mpi.experience.rollout import Rollout
from rl_mpi.experience.team_batch import TeamBatch
from rl_mpi.mpi_tools import Group, Metrics, pooled_moments, world
from rl_mpi.networks.critics import Critics, combine_twin_critics
from rl_mpi.ops.joint_policy import JointPolicy
from rl_mpi.ops.losses import clipped_surrogate, log_barrier, surrogate
from rl_mpi.ops.returns import gae, lookahead_advantage, td_errors, vtrace
from rl_mpi.ops.trust_region import (
    conjugate_gradients,
    cpo_step,
    has_feasible_step,
    natural_step,
    pcpo_step,
    recovery_step,
)
from rl_mpi.optim.optimisers import Optimiser

__all__ = [
    "APPO",
    "CAPS",
    "CPO",
    "CRPO",
    "CTRPO",
    "CUP",
    "CVPO",
    "DDPG",
    "DDPGPER",
    "FOCOPS",
    "IMPALA",
    "IPO",
    "IPPO",
    "IWPG",
    "MACPO",
    "MADDPG",
    "MAPPO",
    "NPG",
    "P3O",
    "PCPO",
    "PDO",
    "PPO",
    "SAC",
    "TD3",
    "TRPO",
    "APPOConfig",
    "BCSafe",
    "BCSafeConfig",
    "Batch",
    "CAPSConfig",
    "CPOConfig",
    "CRPOConfig",
    "CTRPOConfig",
    "CUPConfig",
    "CVPOConfig",
    "Constraint",
    "ConstraintConfig",
    "Count",
    "Critics",
    "DDPGConfig",
    "DDPGPERConfig",
    "DualAscentConfig",
    "FOCOPSConfig",
    "Fraction",
    "Group",
    "IMPALAConfig",
    "IPOConfig",
    "IPPOConfig",
    "IWPGConfig",
    "JointPolicy",
    "MACPOConfig",
    "MADDPGConfig",
    "MAPPOConfig",
    "Metrics",
    "Multiplier",
    "NPGConfig",
    "NonNegative",
    "Optimiser",
    "P3OConfig",
    "PCPOConfig",
    "PDOConfig",
    "PIDConfig",
    "PPOConfig",
    "PolicyGradientAlgorithm",
    "Positive",
    "Replay",
    "Rollout",
    "SACConfig",
    "Sample",
    "Surrogates",
    "TD3Config",
    "TRPOConfig",
    "TaskSpec",
    "TeamBatch",
    "clipped_surrogate",
    "combine_twin_critics",
    "conjugate_gradients",
    "cpo_step",
    "episode_cost_advantage",
    "fisher_vector_product",
    "gae",
    "has_feasible_step",
    "keeps_constraints",
    "line_search",
    "log_barrier",
    "lookahead_advantage",
    "natural_gradients",
    "natural_step",
    "pcpo_step",
    "pooled_moments",
    "recovery_step",
    "sgd_update",
    "surrogate",
    "td_errors",
    "vtrace",
    "world",
]
