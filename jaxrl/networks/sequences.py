"""Networks over [T, B] rows, which may carry a memory from each step to the next."""

from collections.abc import Callable
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.core.settings import Config
from jaxrl.core.types import Env, Key, TimeStep, Tree
from jaxrl.networks.encoding import Attending, encode, features
from jaxrl.networks.memory import Lstm
from jaxrl.networks.model import Build, blank_observations, make_model
from jaxrl.networks.records import RECORDS

# "policy" is a distribution, and "value" [T, B]. "features" and extra heads are [T, B, size].
Outputs = dict[str, Any]


class Network(NamedTuple):
    """Pure functions over sequences: T steps of B environments."""

    init: Callable[[Key], Tree]
    init_memory: Callable[[int], Tree]
    # (params, memory, obs [T, B, ...], first [T, B]) -> (outputs, memory)
    apply: Callable[[Tree, Tree, Tree, jax.Array], tuple[Outputs, Tree]]
    # (params, obs [T, B, ...], valid [T, B]) -> params whose statistics include these rows
    observe: Callable[[Tree, Tree, jax.Array], Tree]
    # As a Model's. The inputs of the second are obs, first and memory.
    learning: Callable[[Tree, Key], Tree] = lambda params, key: params
    after_step: Callable[..., Tree] = lambda old, new, *batch: new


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
        (outputs, memory), records = model.apply(params, obs, first, memory, collect=RECORDS)
        records = jax.tree.map(lambda x: x.reshape(*first.shape, *x.shape[1:]), records)
        return outputs | {RECORDS: records}, memory

    return Network(model.init, init_memory, apply, model.observe, model.learning, model.after_step)


def trunk(
    name: str, torso: nn.Module, kind: str, obs: Tree, first: jax.Array, memory: Tree
) -> tuple[jax.Array, Tree]:
    """Inside a module: features from a torso and a memory of that kind, which has this name."""
    rows = jax.tree.map(lambda leaf: leaf.reshape(first.size, *leaf.shape[2:]), obs)
    seen = jax.tree.map(lambda x: x.reshape(*first.shape, *x.shape[1:]), encode(torso, rows))
    x = features(seen).reshape(*first.shape, -1)
    if kind != "none":
        carry, x = Lstm(kind == "lnlstm", name=f"{name}_memory")(memory.get(name), x, first)
        memory = memory | {name: carry}
    if isinstance(seen, Attending):
        x = jnp.concatenate([x, seen.features, seen.attend(x, f"{name}_attention")], -1)
    return x, memory


def apply_to_timestep(
    network: Network, params: Tree, memory: Tree, timestep: TimeStep
) -> tuple[Outputs, Tree]:
    obs, first = jax.tree.map(lambda x: x[None], (timestep.obs, timestep.first))
    outputs, memory = network.apply(params, memory, obs, first)
    return jax.tree.map(lambda x: x[0], outputs), memory
