"""A manager over skills, as one Agent. Any of them may learn, each by its own settings."""

import warnings
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxrl.core.errors import InputError
from jaxrl.core.extension import Build
from jaxrl.core.settings import Config
from jaxrl.core.types import (
    ActionSpec,
    Agent,
    BoxSpec,
    DiscreteSpec,
    Env,
    Explore,
    Key,
    Metrics,
    Rollout,
    TimeStep,
    Tree,
    one_action,
    weights,
)
from jaxrl.extensions.skills.decisions import by_decision, count_decisions
from jaxrl.extensions.skills.rules import by_rule
from jaxrl.extensions.skills.settings import ManagerSettings
from jaxrl.extensions.skills.workers import (
    Skill,
    check_learns_from_rollouts,
    make_worker,
    with_code,
)


class ManagerState(NamedTuple):
    manager: Tree
    skills: list[Tree]

    @property
    def params(self) -> Tree:
        return {"manager": weights(self.manager), "skills": list(map(weights, self.skills))}


class Memory(NamedTuple):
    choice: jax.Array
    clock: jax.Array
    manager: Tree
    skills: list[Tree]


class Extras(NamedTuple):
    decided: jax.Array
    choice: jax.Array
    manager: Tree
    skills: list[tuple[jax.Array, Tree]]  # The action that each would take, and its extras.


def _make_manager(
    build: Build, config: Config[ManagerSettings], env: Env, skills: int, rows: int
) -> Agent:
    settings = config.agent
    if settings.rollout_length % settings.decide_every:
        raise InputError("agent.rollout_length should be a multiple of agent.decide_every")
    if settings.code_size and (skills > 1 or settings.rule):
        raise InputError("agent.code_size takes one of agent.skills, and no agent.rule")
    if settings.rule:
        return by_rule(settings.rule, skills, env)
    check_learns_from_rollouts(config, "a manager")
    if config.network.memory != "none":
        raise InputError("a manager has no network.memory, though its skills may")
    if settings.manager_starts >= config.total_steps:
        warnings.warn("the manager never learns: see agent.manager_starts", stacklevel=1)
    return build(config.replace({"agent.rollout_length": rows}), env)


def manage(skills: list[Skill], build: Build, config: Config[ManagerSettings], env: Env) -> Agent:
    """It decides on a clock that runs across episodes, and also when one begins."""
    settings, size = config.agent, config.agent.code_size
    choices: ActionSpec = BoxSpec((-1,) * size, (1,) * size) if size else DiscreteSpec(len(skills))
    rows = count_decisions(settings.rollout_length, settings.decide_every)
    manager = _make_manager(build, config, env._replace(action_spec=choices), len(skills), rows)
    workers, to_actions = zip(*(make_worker(build, x, config, env) for x in skills), strict=True)

    def shown(timesteps: TimeStep, choice: jax.Array) -> TimeStep:
        return timesteps._replace(obs=with_code(timesteps.obs, choice)) if size else timesteps

    def init(key: Key) -> ManagerState:
        keys = jax.random.split(key, 1 + len(workers))
        return ManagerState(
            manager.init(keys[0]), [x.init(keys[1 + i]) for i, x in enumerate(workers)]
        )

    def policy(state: ManagerState) -> Tree:
        own = [worker.policy(x) for worker, x in zip(workers, state.skills, strict=True)]
        return {"manager": manager.policy(state.manager), "skills": own}

    def init_memory(count: int) -> Memory:
        one, own = one_action(choices), [worker.init_memory(count) for worker in workers]
        choice = jnp.zeros((count, *one.shape), one.dtype)
        return Memory(choice, jnp.zeros(count, jnp.int32), manager.init_memory(count), own)

    def act(
        policy: Tree, memory: Memory, timestep: TimeStep, key: Key, step: Any, explore: Explore
    ) -> tuple[jax.Array, Memory, Extras]:
        keys = jax.random.split(key, 1 + len(workers))
        wish, own, extras = manager.act(
            policy["manager"], memory.manager, timestep, keys[0], step, explore
        )
        # It also looks at an episode's last row, whose value a time limit needs.
        decided = (memory.clock == 0) | timestep.first | timestep.last
        choice = jax.vmap(jnp.where)(decided, wish.astype(memory.choice.dtype), memory.choice)
        seen, each = shown(timestep, choice), zip(policy["skills"], memory.skills, strict=True)
        acted = [workers[i].act(*x, seen, keys[1 + i], step, explore) for i, x in enumerate(each)]
        offers = jnp.stack([to_actions[i](x[0]) for i, x in enumerate(acted)], 1)
        action = offers[:, 0] if size else offers[jnp.arange(len(offers)), choice]
        clock = (memory.clock + 1) % settings.decide_every
        memory = Memory(choice, clock, own, [x[1] for x in acted])
        return action, memory, Extras(decided, choice, extras, [x[::2] for x in acted])

    def update(
        state: ManagerState, rollout: Rollout, key: Key, step: jax.Array
    ) -> tuple[ManagerState, Metrics]:
        timesteps, _, extras, memory = rollout
        keys = jax.random.split(key, 1 + len(workers))
        own = Rollout(timesteps, extras.choice, extras.manager, memory.manager)
        own = by_decision(own, extras.decided, settings.gamma, rows)
        managing, metrics = manager.update(state.manager, own, keys[0], step)
        if settings.manager_starts:
            waits = step < float(settings.manager_starts)
            managing = jax.tree.map(partial(jnp.where, waits), state.manager, managing)
        choice, states = jnp.concatenate([extras.choice, extras.choice[-1:]]), []
        for i, worker in enumerate(workers):
            acting = jnp.ones_like(timesteps.last) if size else choice == i
            # To a skill, another's turn is a time limit and then resets, which teach it nothing.
            seen = shown(timesteps, choice)._replace(last=timesteps.last | ~acting)
            actions, noted = extras.skills[i]
            own = Rollout(seen, actions, noted, memory.skills[i])
            learned, more = worker.update(state.skills[i], own, keys[1 + i], step)
            metrics |= {f"skill_{i}/{k}": x for k, x in (more | {"share": acting.mean()}).items()}
            states.append(learned)
        return ManagerState(managing, states), metrics

    return Agent(init, policy, init_memory, act, update, manager.evaluation)
