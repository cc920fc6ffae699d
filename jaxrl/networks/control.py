"""An actor, and critics that value an observation together with an action."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.core.settings import Config
from jaxrl.core.types import Env, Tree
from jaxrl.networks.encoding import encode, features
from jaxrl.networks.model import Model, head, make_model
from jaxrl.networks.torsos import Mlp

JOINT_LAYER = 256


class Actor(nn.Module):
    torso: nn.Module
    outputs: int

    @nn.compact
    def __call__(self, obs: Tree) -> jax.Array:
        x = features(encode(self.torso, obs))
        self.sow("intermediates", "features", x)
        return head("policy", self.outputs, 0.01)(x)


class Critics(nn.Module):
    """Gives [critics, N]. An MLP reads the action itself; other torsos are joined to it after."""

    torsos: tuple[nn.Module, ...]

    @nn.compact
    def __call__(self, obs: Tree, action: jax.Array) -> jax.Array:
        values = []
        for index, torso in enumerate(self.torsos):
            if isinstance(torso, Mlp):
                x = torso((obs, action))
            else:
                x = Mlp((JOINT_LAYER,), nn.relu)((features(encode(torso, obs)), action))
            values.append(head(f"value_{index}", 1)(x)[:, 0])
        return jnp.stack(values)


def make_actor(config: Config, env: Env, outputs: int) -> Model:
    return make_model(config, env, lambda torso: Actor(torso(), outputs))


def make_critics(config: Config, env: Env, count: int, action_size: int) -> Model:
    action = np.zeros((1, action_size), np.float32)
    return make_model(
        config, env, lambda torso: Critics(tuple(torso() for _ in range(count))), others=(action,)
    )
