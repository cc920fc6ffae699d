"""A manager that learns nothing: it picks a skill by the observation, or by chance."""

import operator
import re
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.core.errors import InputError, unknown
from jaxrl.core.settings import flatten
from jaxrl.core.types import Agent, Env, Key, TimeStep, Tree

RANDOM = "random"
COMPARISONS = {"<=": operator.le, ">=": operator.ge, "<": operator.lt, ">": operator.gt}
CONDITION = re.compile(r"([\w.]+)(?:\[(\d+)\])?\s*([<>]=?)\s*(-?\d+\.?\d*)")


def _named(obs: Tree) -> dict[str, Any]:
    return flatten(obs) if isinstance(obs, dict) else {"obs": obs}


def _condition(text: str, spec: Tree) -> Callable[[Tree], jax.Array]:
    if not (match := CONDITION.fullmatch(text)):
        raise InputError(f"agent.rule: {text!r} should be like ammo<1 or obs[2]>=0.5, or {RANDOM}")
    name, index, specs = match[1], int(match[2] or 0), _named(spec)
    if name not in specs:
        raise InputError(f"agent.rule: {unknown('observation', name, specs)}")
    if index >= (size := np.prod(specs[name].shape)):
        raise InputError(f"agent.rule: {name} has {size} numbers, so there is no [{index}]")

    def holds(obs: Tree) -> jax.Array:
        leaf = _named(obs)[name]
        return COMPARISONS[match[3]](leaf.reshape(len(leaf), -1)[:, index], float(match[4]))

    return holds


def by_rule(rule: tuple[str, ...], skills: int, env: Env) -> Agent:
    """Takes the first skill whose condition holds. The last has none."""
    by_chance = rule == (RANDOM,)
    if not by_chance and len(rule) != skills - 1:
        raise InputError(
            f"agent.rule needs a condition for each of the {skills} skills but the last"
        )
    conditions = [] if by_chance else [_condition(text, env.observation_spec) for text in rule]

    def act(policy: Tree, memory: Tree, timestep: TimeStep, key: Key, *when: Any) -> Tree:
        if by_chance:
            return jax.random.randint(key, timestep.first.shape, 0, skills), memory, {}
        holds = [condition(timestep.obs) for condition in conditions]
        return jnp.select(holds, list(range(skills - 1)), skills - 1), memory, {}

    return Agent(lambda key: {}, dict, lambda count: {}, act, lambda state, *given: (state, {}))
