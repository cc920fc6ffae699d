"""Networks over [T, B] rows, which may carry a memory from each step to the next."""

from collections.abc import Callable
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.networks.memory import Lstm
from jaxrl.networks.model import Build, blank_observations, make_model
from jaxrl.networks.reader import Attention, Reading, features
from jaxrl.settings import Config
from jaxrl.types import Env, Key, TimeStep, Tree

Outputs = dict[str, Any]  # "policy": a distribution; "value": [T, B]; extra heads: [T, B, size].


class Network(NamedTuple):
    init: Callable[[Key], Tree]
    init_memory: Callable[[int], Tree]
    # (params, memory, obs [T, B, ...], first [T, B]) -> (outputs, memory)
    apply: Callable[[Tree, Tree, Tree, jax.Array], tuple[Outputs, Tree]]
    # (params, obs [T, B, ...], valid [T, B]) -> params whose statistics include these rows
    observe: Callable[[Tree, Tree, jax.Array], Tree]


def sequence_network(config: Config, env: Env, build: Build, record: bool = False) -> Network:
    """For a module that maps (obs, first, memory) to (outputs, memory), and starts from {}.

    With `record`, the outputs include the layers' records.
    """
    first = np.ones((1, 1), bool)
    model = make_model(config, env, build, first.shape, (first, {}))

    def first_memory(key: Key) -> Tree:
        obs = blank_observations(env.observation_spec, first.shape)
        return model.apply(model.init(key), obs, first, {})[1]

    def init_memory(n: int) -> Tree:
        if config.network.memory == "none":
            return {}
        shapes = jax.eval_shape(first_memory, jax.random.key(0))
        return jax.tree.map(lambda one: jnp.zeros((n, *one.shape[1:]), one.dtype), shapes)

    def apply(params: Tree, memory: Tree, obs: Tree, first: jax.Array) -> Any:
        if not record:
            return model.apply(params, obs, first, memory)
        (outputs, memory), records = model.apply(params, obs, first, memory, record=True)
        return outputs | jax.tree.map(
            lambda x: x.reshape(*first.shape, *x.shape[1:]), records
        ), memory

    return Network(model.init, init_memory, apply, model.observe)


def trunk(
    name: str, torso: nn.Module, kind: str, obs: Tree, first: jax.Array, memory: Tree
) -> tuple[jax.Array, Tree]:
    """Inside a module: features from a torso and a memory of that kind, which has this name."""
    rows = jax.tree.map(lambda leaf: leaf.reshape(first.size, *leaf.shape[2:]), obs)
    seen = jax.tree.map(lambda x: x.reshape(*first.shape, *x.shape[1:]), torso(rows))
    x = features(seen).reshape(*first.shape, -1)
    if kind != "none":
        carry, x = Lstm(kind == "lnlstm", name=f"{name}_memory")(memory.get(name), x, first)
        memory = memory | {name: carry}
    if isinstance(seen, Reading):
        attended = Attention(name=f"{name}_attention")(x, seen.words, seen.present)
        x = jnp.concatenate([x, seen.features, attended], -1)
    return x, memory


def look(network: Network, params: Tree, memory: Tree, timestep: TimeStep) -> tuple[Outputs, Tree]:
    """The network on one timestep."""
    obs, first = jax.tree.map(lambda x: x[None], (timestep.obs, timestep.first))
    outputs, memory = network.apply(params, memory, obs, first)
    return jax.tree.map(lambda x: x[0], outputs), memory
