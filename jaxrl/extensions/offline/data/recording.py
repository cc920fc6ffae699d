"""A policy's play, or random play, as rows of arrays for a dataset."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.core.errors import InputError
from jaxrl.core.settings import Config
from jaxrl.core.types import ArraySpec, Env, Key, TimeStep, Tree
from jaxrl.envs import atari, build_env
from jaxrl.extensions.selfplay import duel
from jaxrl.networks.distributions import to_action, uniform_sample
from jaxrl.runs.policies.policy import Policy

Row = dict[str, jax.Array]


class Carry(NamedTuple):
    states: list[Tree]
    timesteps: list[TimeStep]
    memory: Tree
    key: Key


def array_names(spec: Tree, has_ram: bool) -> Tree:
    """The array of a dataset that has each leaf of an observation."""

    def is_picture(leaf: ArraySpec) -> bool:
        shaped = len(leaf.shape) == 3 and (leaf.stacked or leaf.shape[-1] <= 4)
        return shaped and leaf.dtype == np.uint8

    def name(path: Tree, leaf: ArraySpec) -> str:
        if leaf is picture:
            return "frames"
        if has_ram and leaf == atari.RAM:
            return "ram"
        return "state." * bool(path) + (
            jax.tree_util.keystr(path, simple=True, separator=".") or "state"
        )

    spec = jax.tree.map(dataclasses.replace, spec)  # So that no two leaves are one object.
    picture = next(filter(is_picture, jax.tree.leaves(spec)), None)
    return jax.tree.map_with_path(name, spec)


def _twins(config: Config, frame_size: int | None) -> list[Env]:
    """Copies of the game that show what its player does not see, given the same key and moves."""
    settings = config.env
    if isinstance(settings, atari.Settings) and not settings.grayscale:
        raise InputError("a dataset holds grey frames of Atari, so env.grayscale should be true")
    if not isinstance(settings, atari.Settings | duel.Settings) or config.factories.env:
        if frame_size:
            raise InputError(f"--frame-size is for Atari and {duel.ID}, not {settings.id}")
        return []
    views = [("pixels", frame_size or settings.frame_size)]
    views += [("numbers", settings.frame_size)] * isinstance(settings, duel.Settings)
    return [
        build_env(config.replace({"env.observation": kind, "env.frame_size": size}))
        for kind, size in views
        if kind != settings.observation or (kind == "pixels" and size != settings.frame_size)
    ]


class Recorder:
    """Without a policy, every action is random."""

    def __init__(
        self, config: Config, policy: Policy | None, epsilon: float, frame_size: int | None
    ) -> None:
        self.env, self._policy, self._epsilon = build_env(config), policy, epsilon
        self._envs = [self.env, *_twins(config, frame_size)]
        stacks = [
            x for env in self._envs for x in jax.tree.leaves(env.observation_spec) if x.stacked
        ]
        self.stack = stacks[-1].shape[-1] if stacks else 1

    def reset(self, key: Key) -> Carry:
        env_key, key = jax.random.split(key)
        states, timesteps = zip(*(env.reset(env_key) for env in self._envs), strict=True)
        memory = self._policy and self._policy.init_memory(self.env.num_envs)
        return Carry(list(states), list(timesteps), memory, key)

    def step(self, carry: Carry) -> tuple[Carry, Row]:
        """The row has what was shown, and the action taken on it."""
        key, act_key, random_key, coin_key = jax.random.split(carry.key, 4)
        count, spec, memory = self.env.num_envs, self.env.action_spec, carry.memory
        action = to_action(uniform_sample(random_key, count, spec), spec)
        if self._policy:
            chosen, memory = self._policy.act(memory, carry.timesteps[0], act_key)
            wild = jax.random.bernoulli(coin_key, self._epsilon, (count,))
            action = jax.vmap(jnp.where)(wild, action, chosen)
        stepped = (env.step(x, action) for env, x in zip(self._envs, carry.states, strict=True))
        states, timesteps = zip(*stepped, strict=True)
        row = self._row(carry.timesteps) | {"action": action}
        return Carry(list(states), list(timesteps), memory, key), row

    def close(self, carry: Carry) -> None:
        for env, state in zip(self._envs, carry.states, strict=True):
            env.close(state)

    def _row(self, timesteps: list[TimeStep]) -> Row:
        _, reward, discount, first, last, info = timesteps[0]
        row = {"reward": reward, "discount": discount, "first": first, "last": last}
        row |= {"game_over": info.get("game_over", last)}
        row |= {name: info[name] for name in ("ram", "raw_reward") if name in info}
        for env, timestep in zip(self._envs, timesteps, strict=True):
            spec = env.observation_spec
            trees = array_names(spec, "ram" in info), spec, timestep.obs
            for name, leaf, x in zip(*map(jax.tree.leaves, trees), strict=True):
                row[name] = x[..., -1:] if leaf.stacked else x
        return row
