"""A network of your own: a residual MLP. Memory and heads are added to it as to any torso.

jaxrl train ppo/cartpole network.torso=residual --plugin examples/residual_torso.py
"""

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


class Settings(jaxrl.NetworkSettings):
    width: int = 32
    """The width of every layer."""
    blocks: int = 2
    """Residual blocks."""


@jaxrl.register("network", "residual", Settings)
def make(settings: Settings) -> nn.Module:
    return Residual(settings.width, settings.blocks)
