"""The layers, torsos, losses and hooks of the built-in agents, to build your own from.

A built-in loss that reads settings takes them first, as in `partial(dqn_loss, config.agent)`.
"""

from jaxrl.agents.common.actor_critics import critic_loss
from jaxrl.agents.common.histograms import Histogram
from jaxrl.agents.common.policy_gradients import actor_critic_loss
from jaxrl.agents.common.resets import shrink_and_perturb
from jaxrl.agents.common.reward_scaling import first_scale, scaled_rewards
from jaxrl.agents.common.value_based import augment
from jaxrl.agents.common.wrappers import map_rollout
from jaxrl.agents.dqn import c51_loss, dqn_loss, q_learning_loss
from jaxrl.agents.impala import impala_loss
from jaxrl.agents.iqn import iqn_loss
from jaxrl.agents.ppo import ppo_loss
from jaxrl.agents.pqn import pqn_loss
from jaxrl.agents.spr import spr_loss
from jaxrl.networks.conv import Conv
from jaxrl.networks.distributions import Categorical, Gaussian
from jaxrl.networks.layers import max_pool
from jaxrl.networks.motion import Motion, Sharp, Tiny
from jaxrl.networks.predictions import Predictions
from jaxrl.networks.torsos import Cnn, Hadamax, Impala, Mlp

__all__ = [
    "Categorical",
    "Cnn",
    "Conv",
    "Gaussian",
    "Hadamax",
    "Histogram",
    "Impala",
    "Mlp",
    "Motion",
    "Predictions",
    "Sharp",
    "Tiny",
    "actor_critic_loss",
    "augment",
    "c51_loss",
    "critic_loss",
    "dqn_loss",
    "first_scale",
    "impala_loss",
    "iqn_loss",
    "map_rollout",
    "max_pool",
    "ppo_loss",
    "pqn_loss",
    "q_learning_loss",
    "scaled_rewards",
    "shrink_and_perturb",
    "spr_loss",
]
