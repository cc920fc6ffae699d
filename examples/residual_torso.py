"""A network of your own: a residual MLP. Memory and heads are added to it as to any torso.

jaxrl train ppo/cartpole network.torso=residual --plugin examples/residual_torso.py
"""

from typing import Any

import flax.linen as nn
import jax

import jaxrl


class Residual(nn.Module):
    width: int
    blocks: int

    @nn.compact
    def __call__(self, obs: jax.Array) -> jax.Array:
        x = nn.Dense(self.width)(obs.reshape(len(obs), -1))
        for _ in range(self.blocks):
            x += nn.Dense(self.width)(nn.tanh(nn.Dense(self.width)(x)))
        return nn.tanh(x)


@jaxrl.register("network", "residual", settings={"width": 32, "blocks": 2})
def make(settings: Any) -> nn.Module:
    return Residual(settings.width, settings.blocks)
