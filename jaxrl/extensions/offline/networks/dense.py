"""Plain dense layers, for a generator and for a critic."""

import flax.linen as nn
import jax


class Dense(nn.Module):
    """The last layer is linear."""

    sizes: tuple[int, ...]

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        for size in self.sizes[:-1]:
            x = nn.leaky_relu(nn.Dense(size)(x), 0.2)
        return nn.Dense(self.sizes[-1])(x)
