"""Networks from a game's RAM and an action."""

import flax.linen as nn
import jax
import jax.numpy as jnp


class Reference(nn.Module):
    """The next 128 bytes, from the product of a code of the RAM and a code of the action."""

    deep: bool

    @nn.compact
    def __call__(self, ram: jax.Array, action: jax.Array, training: bool) -> jax.Array:
        def layers(x: jax.Array, plain: int) -> jax.Array:
            for index in range(3 if self.deep else plain):
                x = nn.relu(nn.Dense(256)(x))
                if self.deep and index < 2:
                    x = nn.Dropout(0.4)(nn.BatchNorm()(x, not training), not training)
            return x

        state = layers(ram.astype(jnp.float32), 2)
        move = nn.relu(nn.Dense(256)(action.astype(jnp.float32)[..., None]))
        return nn.Dense(ram.shape[-1])(layers(state * move, 1))


class Residual(nn.Module):
    """Dense blocks that each add to what came before."""

    width: int
    blocks: int
    outputs: int

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        x = nn.Dense(self.width)(x)
        for _ in range(self.blocks):
            value, gate = jnp.split(nn.Dense(2 * self.width)(nn.LayerNorm()(x)), 2, -1)
            x += nn.Dense(self.width)(value * nn.relu(gate))
        return nn.Dense(self.outputs, kernel_init=nn.initializers.zeros)(nn.LayerNorm()(x))
