"""Deep reinforcement learning for Atari as pure JAX functions.

The names here, and those in `jaxrl.losses` and `jaxrl.parts`, are the public interface.
"""

from jaxrl import losses, parts
from jaxrl.agents import make_agent
from jaxrl.agents.common.minibatches import Batch
from jaxrl.agents.common.parts import Learner, LearnerState
from jaxrl.agents.dqn import DQNSettings
from jaxrl.agents.ppo import PPOSettings
from jaxrl.api import load_policy, make_env, make_train, make_trainer, resume, run, to_table
from jaxrl.config import load_config
from jaxrl.core.registry import register
from jaxrl.core.settings import AgentSettings, Config, EnvSettings, NetworkSettings
from jaxrl.core.types import (
    Agent,
    ArraySpec,
    BoxSpec,
    DiscreteSpec,
    Env,
    Rollout,
    TimeStep,
    TrainState,
)
from jaxrl.extensions import load_model
from jaxrl.networks import make_network
from jaxrl.replay.buffer import Transitions
from jaxrl.runs.policies.policy import Policy, evaluate

__version__ = "0.3.0"

__all__ = [
    "Agent",
    "AgentSettings",
    "ArraySpec",
    "Batch",
    "BoxSpec",
    "Config",
    "DQNSettings",
    "DiscreteSpec",
    "Env",
    "EnvSettings",
    "Learner",
    "LearnerState",
    "NetworkSettings",
    "PPOSettings",
    "Policy",
    "Rollout",
    "TimeStep",
    "TrainState",
    "Transitions",
    "evaluate",
    "load_config",
    "load_model",
    "load_policy",
    "losses",
    "make_agent",
    "make_env",
    "make_network",
    "make_train",
    "make_trainer",
    "parts",
    "register",
    "resume",
    "run",
    "to_table",
]
