"""A torso, an optional memory and heads, put together as pure functions."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from jaxrl import registry
from jaxrl.errors import InputError
from jaxrl.moments import empty_moments, merge, moments
from jaxrl.networks import inputs
from jaxrl.networks.distributions import Categorical, Gaussian
from jaxrl.networks.memory import Lstm
from jaxrl.settings import Config
from jaxrl.types import ActionSpec, BoxSpec, DiscreteSpec, Env, Key, Tree

Outputs = dict[str, Any]  # "policy": a distribution; "value": [T, B]; extra heads: [T, B, size].


class Network(NamedTuple):
    init: Callable[[Key], Tree]
    init_memory: Callable[[int], Tree]
    # (params, memory, obs [T, B, ...], first [T, B]) -> (outputs, memory)
    apply: Callable[[Tree, Tree, Tree, jax.Array], tuple[Outputs, Tree]]
    # (params, obs [T, B, ...], valid [T, B]) -> params whose statistics include these rows
    observe: Callable[[Tree, Tree, jax.Array], Tree]


class ActorCritic(nn.Module):
    actor_torso: nn.Module
    critic_torso: nn.Module | None
    memory: str
    action_spec: ActionSpec
    heads: tuple[tuple[str, int], ...]

    @nn.compact
    def __call__(self, memory: Tree, obs: Tree, first: jax.Array) -> tuple[Outputs, Tree]:
        rows = jax.tree.map(lambda leaf: leaf.reshape(first.size, *leaf.shape[2:]), obs)
        features, new_memory = {}, {}
        for trunk, torso in {"actor": self.actor_torso, "critic": self.critic_torso}.items():
            if torso is None:
                continue
            x = torso(rows).reshape(*first.shape, -1)
            if self.memory != "none":
                lstm = Lstm(self.memory == "lnlstm", name=f"{trunk}_memory")
                new_memory[trunk], x = lstm(memory.get(trunk), x, first)
            features[trunk] = x

        x = features["actor"]
        outputs: Outputs = {name: _head(name, size)(x) for name, size in self.heads}
        outputs["value"] = _head("value", 1)(features.get("critic", x))[..., 0]
        outputs["policy"] = self._policy(x)
        return outputs, new_memory

    def _policy(self, x: jax.Array) -> Categorical | Gaussian:
        # Small weights make the first policy nearly the same in every state.
        if isinstance(self.action_spec, DiscreteSpec):
            return Categorical(_head("policy", self.action_spec.n, 0.01)(x))
        size = len(self.action_spec.low)
        mean = _head("policy", size, 0.01)(x)
        log_std = self.param("log_std", nn.initializers.zeros, (size,))
        return Gaussian(mean, jnp.broadcast_to(log_std, mean.shape))


def _head(name: str, size: int, gain: float = 1.0) -> nn.Module:
    return nn.Dense(size, kernel_init=nn.initializers.orthogonal(gain), name=name)


def make_network(config: Config, env: Env, heads: Mapping[str, int] | None = None) -> Network:
    """The config's network for this environment. `heads` adds linear outputs, by name and size."""
    _check_actions(config, env.action_spec)
    settings, torso = config.network, registry.factory(config, "network")
    module = ActorCritic(
        torso(settings),
        None if settings.shared else torso(settings),
        settings.memory,
        env.action_spec,
        tuple((heads or {}).items()),
    )

    def start(key: Key) -> tuple[Tree, Tree]:
        obs = jax.tree.map(lambda s: jnp.zeros((1, 1, *s.shape), s.dtype), env.observation_spec)
        params = {}
        if settings.normalize_observations:
            params["seen"] = jax.tree.map(lambda s: empty_moments(s.shape), env.observation_spec)
        first = jnp.ones((1, 1), bool)
        (_, memory), variables = module.init_with_output(key, {}, prepare(params, obs), first)
        return params | dict(variables), memory

    def init(key: Key) -> Tree:
        # Orthogonal weights need a QR, and batched ones can deadlock jaxlib's CPU thread pool.
        # So seeds take turns, unless a swept setting, which cannot be closed over, forbids it.
        if any(isinstance(value, jax.core.Tracer) for _, value in settings):
            return start(key)[0]
        return jax.custom_batching.sequential_vmap(lambda key: start(key)[0])(key)

    def init_memory(n: int) -> Tree:
        if settings.memory == "none":
            return {}
        _, shapes = jax.eval_shape(start, jax.random.key(0))
        return jax.tree.map(lambda one: jnp.zeros((n, *one.shape[1:]), one.dtype), shapes)

    def prepare(params: Tree, obs: Tree) -> Tree:
        if settings.normalize_observations:
            return jax.tree.map(inputs.normalize, obs, params["seen"])
        return jax.tree.map(inputs.scale, obs)

    def apply(params: Tree, memory: Tree, obs: Tree, first: jax.Array) -> Any:
        return module.apply({"params": params["params"]}, memory, prepare(params, obs), first)

    def observe(params: Tree, obs: Tree, valid: jax.Array) -> Tree:
        if not settings.normalize_observations:
            return params
        seen = jax.tree.map(lambda x, old: merge(old, moments(x, valid)), obs, params["seen"])
        return params | {"seen": seen}

    return Network(init, init_memory, apply, observe)


def _check_actions(config: Config, spec: Any) -> None:
    bounded = isinstance(spec, BoxSpec) and np.isfinite([spec.low, spec.high]).all()
    if not (bounded or isinstance(spec, DiscreteSpec)):
        raise InputError(
            f"agent {config.agent.name!r} needs discrete actions or a box with finite bounds, "
            f"and the action space of {config.env.id} is {spec}"
        )
