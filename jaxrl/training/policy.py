"""A trained agent that no longer learns."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.core.errors import InputError
from jaxrl.core.settings import Config
from jaxrl.core.types import Agent, ArraySpec, Explore, Key, TimeStep, Tree
from jaxrl.envs import build_env


@dataclass(frozen=True)
class Policy:
    """A trained agent that no longer learns, from `load_policy` or `Trainer.policy`.

    `params` has its weights and its frozen statistics, and `step` says how long it had trained.
    It is a pytree of those two, so `jit` and `vmap` can take it.
    """

    config: Config
    agent: Agent
    params: Tree
    step: int | jax.Array

    @property
    def weights(self) -> Tree:
        return self.params, jnp.asarray(self.step, jnp.float32)

    def init_memory(self, num_envs: int) -> Tree:
        """The memory to begin with, for that many environments."""
        return self.agent.init_memory(num_envs)

    def act(
        self, memory: Tree, timestep: TimeStep, key: Key, greedy: bool = False
    ) -> tuple[jax.Array, Tree]:
        """The actions and the next memory. Unless greedy, as the agent's paper evaluates."""
        _check_bytes(timestep.obs, self._observation_spec)
        return act_with(self.agent, self.weights, memory, timestep, key, greedy)

    def predict(self, observations: Tree, memory: Tree = None) -> dict[str, Any]:
        """The greedy "action" for each of a batch of observations, and what the network computed.

        That is "features", with "logits" and "value" (for real actions "mean" and "log_std" in
        place of the logits), or with "q_values". Observations must have the environment's own
        shape and type: frames are uint8, channels last, and are not scaled.

        A network with a memory needs `memory`: `init_memory(n)` at the start of an episode, and
        after that the "memory" of the last result.
        """
        if np.ndim(self.step):
            raise InputError(
                f"this policy is {np.size(self.step)} policies, from vmapped states: use it under "
                "jax.vmap, or take one with jax.tree.map(lambda x: x[0], policy)"
            )
        count = _count_observations(observations, self._observation_spec)
        if memory is None and self.config.network.memory != "none":
            raise InputError(
                "this policy has a memory: pass memory=policy.init_memory(n) at the start of an "
                'episode, and then the "memory" of the last result'
            )
        given = self.init_memory(count) if memory is None else memory
        outputs, after = self._predict(self.weights, given, observations)
        return outputs if memory is None else outputs | {"memory": after}

    @cached_property
    def _observation_spec(self) -> Tree:
        return build_env(self.config).observation_spec

    @cached_property
    def _predict(self) -> Callable[..., Tree]:
        def predict(weights: Tree, memory: Tree, obs: Tree) -> Tree:
            obs = jax.tree.map(lambda spec, x: x.astype(spec.dtype), self._observation_spec, obs)
            no = jnp.zeros(len(jax.tree.leaves(obs)[0]), bool)
            timestep = TimeStep(obs, jnp.float32(no), jnp.float32(~no), no, no, {})
            action, after = act_with(
                self.agent, weights, memory, timestep, jax.random.key(0), greedy=True
            )
            outputs = self.agent.predict(weights[0], memory, timestep) if self.agent.predict else {}
            return outputs | {"action": action}, after

        return jax.jit(predict)


jax.tree_util.register_dataclass(Policy, ["params", "step"], ["config", "agent"])


def act_with(
    agent: Agent, weights: Tree, memory: Tree, timestep: TimeStep, key: Key, greedy: bool
) -> tuple[jax.Array, Tree]:
    """`Policy.act` as a function of a policy's `weights`."""
    (params, step), explore = weights, Explore.GREEDY if greedy else Explore.EVALUATION
    return agent.act(params, memory, timestep, key, step, explore)[:2]


def _paths(tree: Tree) -> list[Any]:
    return [path for path, _ in jax.tree.leaves_with_path(tree)]


def _check_bytes(observations: Tree, specs: Tree) -> None:
    """A network scales bytes and nothing else, so it would misread frames of any other type."""
    wanted = dict(jax.tree.leaves_with_path(specs))
    for path, x in jax.tree.leaves_with_path(observations):
        if path in wanted and np.dtype(wanted[path].dtype) == np.uint8 != jnp.result_type(x):
            raise InputError(
                f"observations should be uint8, not {jnp.result_type(x)}; "
                "the policy scales bytes itself"
            )


def _count_observations(observations: Tree, specs: Tree) -> int:
    """Refuses what the network would take without a word, and misread."""
    if _paths(specs) != _paths(observations):
        like = "one array" if isinstance(specs, ArraySpec) else f"arrays like {specs}"
        raise InputError(f"observations should be {like}, not a {type(observations).__name__}")
    _check_bytes(observations, specs)
    leaves = jax.tree.leaves(observations)
    for spec, x in zip(jax.tree.leaves(specs), leaves, strict=True):
        dtype, found = np.dtype(spec.dtype), jnp.result_type(x)
        alike = found.kind == dtype.kind and min(found.itemsize, dtype.itemsize) > 1
        shape = (*np.shape(leaves[0])[:1], *spec.shape)
        if not (alike or found == dtype) or np.shape(x) != shape or not np.ndim(x):
            expected = ", ".join(["N", *map(str, spec.shape)])
            raise InputError(
                f"observations should be {dtype} of shape ({expected}), "
                f"not {found} of shape {np.shape(x)}"
            )
    return len(leaves[0])
