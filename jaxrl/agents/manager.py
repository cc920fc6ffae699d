"""A manager over skills, as one Agent. Any of them may learn, each by its own settings."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxrl.agents.decisions import by_decision, count_decisions
from jaxrl.agents.rules import by_rule
from jaxrl.agents.skills import Skill, check_learns_from_rollouts, make_worker, with_code
from jaxrl.errors import InputError
from jaxrl.settings import Config
from jaxrl.types import (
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


class State(NamedTuple):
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
    build: Callable[[Config, Env], Agent], config: Config, env: Env, rows: int
) -> Agent:
    settings = config.agent
    if settings.rollout_length % settings.decide_every:
        raise InputError("agent.rollout_length should be a multiple of agent.decide_every")
    if settings.code_size and (len(config._skills) > 1 or settings.rule):
        raise InputError("agent.code_size takes one of agent.skills, and no agent.rule")
    if settings.rule:
        return by_rule(settings.rule, len(config._skills), env)
    check_learns_from_rollouts(config, "a manager")
    if config.network.memory != "none":
        raise InputError("a manager has no network.memory, though its skills may")
    return build(config.replace({"agent.rollout_length": rows}), env)


def manage(build: Callable[[Config, Env], Agent], config: Config, env: Env) -> Agent:
    """It decides on a clock that runs across episodes, and also when one begins."""
    settings, size = config.agent, config.agent.code_size
    skills: list[Skill] = config._skills
    choices: ActionSpec = BoxSpec((-1,) * size, (1,) * size) if size else DiscreteSpec(len(skills))
    rows = count_decisions(settings.rollout_length, settings.decide_every)
    manager = _make_manager(build, config, env._replace(action_spec=choices), rows)
    workers, to_actions = zip(*(make_worker(build, x, config, env) for x in skills), strict=True)

    def shown(timesteps: TimeStep, choice: jax.Array) -> TimeStep:
        return timesteps._replace(obs=with_code(timesteps.obs, choice)) if size else timesteps

    def init(key: Key) -> State:
        keys = jax.random.split(key, 1 + len(workers))
        return State(manager.init(keys[0]), [x.init(keys[1 + i]) for i, x in enumerate(workers)])

    def policy(state: State) -> Tree:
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
        choice = jax.vmap(jnp.where)(decided, wish, memory.choice)
        seen, each = shown(timestep, choice), zip(policy["skills"], memory.skills, strict=True)
        acted = [workers[i].act(*x, seen, keys[1 + i], step, explore) for i, x in enumerate(each)]
        offers = jnp.stack([to_actions[i](x[0]) for i, x in enumerate(acted)], 1)
        action = offers[:, 0] if size else offers[jnp.arange(len(offers)), choice]
        clock = (memory.clock + 1) % settings.decide_every
        memory = Memory(choice, clock, own, [x[1] for x in acted])
        return action, memory, Extras(decided, choice, extras, [x[::2] for x in acted])

    def update(state: State, rollout: Rollout, key: Key, step: jax.Array) -> tuple[State, Metrics]:
        timesteps, _, extras, memory = rollout
        keys = jax.random.split(key, 1 + len(workers))
        own = Rollout(timesteps, extras.choice, extras.manager, memory.manager)
        own = by_decision(own, extras.decided, settings.gamma, rows)
        managing, metrics = manager.update(state.manager, own, keys[0], step)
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
        return State(managing, states), metrics

    return Agent(init, policy, init_memory, act, update, manager.evaluation)
