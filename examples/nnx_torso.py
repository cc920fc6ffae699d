"""A torso in NNX, with batch norm and dropout. jaxrl puts it in training mode only to learn.

jaxrl train ppo/cartpole network.torso=nnx --plugin examples/nnx_torso.py
"""

import jax
from flax import nnx

import jaxrl


class Settings(jaxrl.NetworkSettings):
    inputs: int = 4
    """The size of an observation."""
    width: int = 64
    """The size of the features."""
    dropout: float = 0.05
    """The share of the features that is dropped in learning."""


class Torso(nnx.Module):
    def __init__(self, settings: Settings, rngs: nnx.Rngs) -> None:
        self.first = nnx.Linear(settings.inputs, settings.width, rngs=rngs)
        self.norm = nnx.BatchNorm(settings.width, momentum=0.9, rngs=rngs)
        self.second = nnx.Linear(settings.width, settings.width, rngs=rngs)
        self.dropout = nnx.Dropout(settings.dropout, rngs=rngs)

    def __call__(self, obs: jax.Array) -> jax.Array:
        x = nnx.tanh(self.norm(self.first(obs.reshape(len(obs), -1))))
        return self.dropout(nnx.tanh(self.second(x)))


@jaxrl.register("network", "nnx", Settings)
def make(settings: Settings) -> nnx.Module:
    return Torso(settings, nnx.Rngs(0))  # Each run draws the weights from its own seed.
