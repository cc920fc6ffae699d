"""What lies between an observation and a head: a torso, and perhaps a memory."""

from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxrl.core.settings import Config
from jaxrl.core.types import Env, Tree
from jaxrl.networks.encoding import Attending, encode, features
from jaxrl.networks.memory import Lstm
from jaxrl.networks.network import Network, build_network

# (features [N, ...], *inputs) -> outputs that lead with N. It is a linen module, or a function
# that makes layers.
Head = Callable[..., Any]


class Headed(nn.Module):
    torso: nn.Module
    memory: str
    head: Head

    @nn.compact
    def __call__(self, obs: Tree, first: jax.Array, memory: Tree, *inputs: Tree) -> Tree:
        x, memory = trunk("q", self.torso, self.memory, obs, first, memory)
        x, inputs = as_rows((x, inputs))
        self.sow("intermediates", "features", flat(x))
        return as_steps(self.head(x, *inputs), first), memory


def with_head(config: Config, env: Env, head: Head, examples: Tree = ()) -> Network:
    memory = config.network.memory
    return build_network(config, env, lambda torso: Headed(torso(), memory, head), examples)


def trunk(
    name: str, torso: nn.Module, kind: str, obs: Tree, first: jax.Array, memory: Tree
) -> tuple[jax.Array, Tree]:
    """Inside a module: features from a torso and a memory of that kind, which has this name."""
    seen = as_steps(encode(torso, as_rows(obs)), first)
    x = features(seen)
    if kind != "none":
        lstm = Lstm(kind == "lnlstm", name=f"{name}_memory")
        carry, x = lstm(memory.get(name), jax.lax.collapse(x, 2), first)
        memory = memory | {name: carry}
    if isinstance(seen, Attending):
        x = jnp.concatenate([x, seen.features, seen.attend(x, f"{name}_attention")], -1)
    return x, memory


def as_rows(tree: Tree) -> Tree:
    return jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2), tree)


def as_steps(tree: Tree, first: jax.Array) -> Tree:
    return jax.tree.map(lambda x: x.reshape(*first.shape, *x.shape[1:]), tree)


def flat(x: jax.Array) -> jax.Array:
    return x.reshape(len(x), -1)
