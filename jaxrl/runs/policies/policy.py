"""A trained agent that no longer learns."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from operator import itemgetter
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.core.errors import InputError
from jaxrl.core.settings import Config
from jaxrl.core.types import Agent, ArraySpec, Key, TimeStep, Tree
from jaxrl.envs import build_env
from jaxrl.runs.policies.saved import SavedPolicy
from jaxrl.training.evaluation import Evaluator, act_with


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
    files: tuple[tuple[str, bytes], ...] = ()  # What its agent is built from, beside the config.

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
        return act_with(self.agent, self.weights, memory, timestep, key, greedy)[:2]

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

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a folder that `load_policy`, `jaxrl eval` and `jaxrl watch` open.

        The folder must be new, empty, or a saved policy, which it replaces. The policies of vmapped
        states become seeds 0, 1 and so on, with the last axis counting fastest.
        """
        count, axes = np.size(self.step), np.ndim(self.step)
        params = jax.tree.map(lambda x: x.reshape(count, *x.shape[axes:]), self.params)
        config = self.config.replace({"seeds": tuple(range(count))})
        SavedPolicy(path).save(config, params, int(np.max(self.step)), dict(self.files))

    @cached_property
    def _observation_spec(self) -> Tree:
        return build_env(self.config).observation_spec

    @cached_property
    def _predict(self) -> Callable[..., Tree]:
        def predict(weights: Tree, memory: Tree, obs: Tree) -> Tree:
            obs = jax.tree.map(lambda spec, x: x.astype(spec.dtype), self._observation_spec, obs)
            no = jnp.zeros(len(jax.tree.leaves(obs)[0]), bool)
            timestep = TimeStep(obs, jnp.float32(no), jnp.float32(~no), no, no, {})
            action, after, _ = act_with(
                self.agent, weights, memory, timestep, jax.random.key(0), greedy=True
            )
            outputs = self.agent.predict(weights[0], memory, timestep) if self.agent.predict else {}
            return outputs | {"action": action}, after

        return jax.jit(predict)


jax.tree_util.register_dataclass(Policy, ["params", "step"], ["config", "agent", "files"])


def evaluate(
    policy: Policy,
    episodes: int = 10,
    key: Key | None = None,
    greedy: bool = False,
    max_steps: int | None = None,
) -> np.ndarray | jax.Array:
    """The returns of that many whole episodes; on Atari, the raw scores of whole games.

    It works under `jit` and `vmap`. For the policy of vmapped states it gives a row for each, and
    all of them play from the same starts.

    An episode is cut, with a warning, at `max_steps` or else the config's `eval_max_steps`. Without
    either, an episode that outlasts 108,000 steps is an error, and so is a number that is not
    finite. Under `jit` or `vmap` an environment's returns are then NaN, as are those after a cut.
    """
    config = policy.config.replace({"eval_max_steps": max_steps or policy.config.eval_max_steps})
    evaluator = Evaluator(config, policy.agent, episodes, greedy)
    key = jax.random.key(0) if key is None else key

    def scores(policy: Policy) -> Any:
        if np.ndim(policy.step):
            each = (jax.tree.map(itemgetter(i), policy) for i in range(np.shape(policy.step)[0]))
            return (jnp if traced else np).stack(list(map(scores, each)))
        if traced:
            memory = policy.init_memory(evaluator.env.num_envs)
            return evaluator.traced_scores(policy.weights, memory, key)
        return np.array([episode.score for episode in evaluator.play(policy.weights, key)])

    # Under jit even the copy of a constant is a tracer.
    traced = any(isinstance(x, jax.core.Tracer) for x in jax.tree.leaves((policy, jnp.copy(key))))
    return scores(policy)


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
