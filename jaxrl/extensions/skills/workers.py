"""A skill as an agent in its manager's environment, where it has some of the actions."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxrl.agents.common.off_policy import ReplaySettings
from jaxrl.core.errors import InputError
from jaxrl.core.extension import Build
from jaxrl.core.settings import Config
from jaxrl.core.types import Agent, ArraySpec, DiscreteSpec, Env, Explore, Key, TimeStep, Tree
from jaxrl.envs import build_env
from jaxrl.extensions.skills.settings import ManagerSettings
from jaxrl.extensions.transfer import starting_from

CODE = "code"


class Skill(NamedTuple):
    config: Config[Any]
    policy: Tree = None  # A saved run's, to begin with.


def with_code(obs: Tree, code: Tree) -> Tree:
    return (obs if isinstance(obs, dict) else {"obs": obs}) | {CODE: code}


def check_learns_from_rollouts(config: Config, role: str) -> None:
    if isinstance(config.agent, ReplaySettings):
        raise InputError(f"{role} learns from rollouts, as ppo does, unlike {config.agent.name}")


def _own_actions(skill: Config, env: Env) -> list[int] | None:
    """Its actions as the environment numbers them, unless it has them all."""
    if not getattr(skill.env, "actions", None):
        return None
    names = build_env(skill).action_names
    if odd := [name for name in names if name not in env.action_names]:
        raise InputError(
            f"the skill {skill.label} has the action {odd[0]}, and env.actions has not"
        )
    return [env.action_names.index(name) for name in names]


def make_worker(
    build: Build, skill: Skill, config: Config[ManagerSettings], env: Env
) -> tuple[Agent, Callable[[jax.Array], jax.Array]]:
    """The skill's agent, and the function from its actions to the environment's."""
    shared = ("total_steps", "shards", "lag", "env.num_envs", "agent.rollout_length")
    own = skill.config.replace({key: config.flat()[key] for key in shared})
    own = starting_from(own, skill.policy)
    if size := config.agent.code_size:
        env = env._replace(observation_spec=with_code(env.observation_spec, ArraySpec((size,))))
        own = own.replace({"network.observes": (x := own.network.observes) and (*x, CODE)})
    if actions := _own_actions(own, env):
        env = env._replace(action_spec=DiscreteSpec(len(actions)))
    agent = build(own, env)
    if config.agent.train_skills:
        check_learns_from_rollouts(own, "with agent.train_skills, a skill")
    else:
        agent = _frozen(agent, skill.policy)
    return agent, jnp.asarray if actions is None else lambda action: jnp.array(actions)[action]


def _frozen(agent: Agent, saved: Tree) -> Agent:
    """Its state is its policy, and it always acts as in evaluation."""

    def init(key: Key) -> Tree:
        return agent.policy(agent.init(key)) if saved is None else saved

    def act(
        policy: Tree, memory: Tree, timestep: TimeStep, key: Key, step: Any, explore: Explore
    ) -> tuple[jax.Array, Tree, Tree]:
        return *agent.act(policy, memory, timestep, key, step, min(explore, Explore.EVALUATION))[
            :2
        ], {}

    return Agent(
        init, lambda state: state, agent.init_memory, act, lambda state, *given: (state, {})
    )
