"""Deep reinforcement learning for Atari as pure JAX functions.

The names here are the public interface. Everything else in the package is internal.
"""

from jaxrl.agents import make_agent
from jaxrl.api import load_model, load_policy, make_env, make_train, make_trainer, run
from jaxrl.config import load_config
from jaxrl.evaluation import evaluate
from jaxrl.networks import make_network
from jaxrl.registry import register
from jaxrl.returns import gae
from jaxrl.types import Agent, ArraySpec, BoxSpec, DiscreteSpec, Env, Rollout, TimeStep, TrainState

__all__ = [
    "Agent",
    "ArraySpec",
    "BoxSpec",
    "DiscreteSpec",
    "Env",
    "Rollout",
    "TimeStep",
    "TrainState",
    "evaluate",
    "gae",
    "load_config",
    "load_model",
    "load_policy",
    "make_agent",
    "make_env",
    "make_network",
    "make_train",
    "make_trainer",
    "register",
    "run",
]
