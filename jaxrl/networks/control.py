"""An actor, and critics that value an observation together with an action."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.core.settings import Config
from jaxrl.core.types import Env, Tree
from jaxrl.networks.encoding import encode, features
from jaxrl.networks.network import Network, build_network, linear
from jaxrl.networks.torsos import Mlp
from jaxrl.networks.trunk import as_rows, as_steps, flat, with_head

JOINT_LAYER = 256


class Critics(nn.Module):
    """Gives [T, B, critics]. An MLP reads the action itself; other torsos are joined to it."""

    torsos: tuple[nn.Module, ...]

    @nn.compact
    def __call__(self, obs: Tree, first: jax.Array, memory: Tree, action: jax.Array) -> Tree:
        values, (obs, action) = [], as_rows((obs, action))
        for index, torso in enumerate(self.torsos):
            if isinstance(torso, Mlp):
                x = torso((obs, action))
            else:
                x = Mlp((JOINT_LAYER,), nn.relu)((features(encode(torso, obs)), action))
            values.append(linear(f"value_{index}", 1)(x))
        return as_steps(jnp.concatenate(values, 1), first), memory


def make_actor(config: Config, env: Env, outputs: int) -> Network:
    return with_head(config, env, lambda x: linear("policy", outputs, 0.01)(flat(x)))


def make_critics(config: Config, env: Env, count: int, action_size: int) -> Network:
    action = np.zeros(action_size, np.float32)
    return build_network(
        config, env, lambda torso: Critics(tuple(torso() for _ in range(count))), (action,)
    )


def critics_first(network: Network) -> Network:
    """It gives [T, critics, B], so that each critic's values are shaped as the rewards are."""

    def apply(*given: Any, **options: Any) -> Tree:
        values, memory = network.apply(*given, **options)
        return values.swapaxes(1, 2), memory

    return network._replace(apply=apply)
