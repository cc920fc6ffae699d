"""The head of an implicit quantile network (Dabney et al. 2018)."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.networks.network import NOISE
from jaxrl.networks.q_values import QValues
from jaxrl.networks.trunk import flat

COSINES = 64
EMBEDDING = "embedding"
FAN_IN = nn.initializers.variance_scaling(3**-0.5, "fan_in", "uniform")


class Quantiles(nn.Module):
    """Gives [N, actions, K]: the return's quantiles at [N, K] fractions `taus`."""

    values: QValues
    hidden_size: int
    acting_taus: int

    @nn.compact
    def __call__(self, features: jax.Array, taus: jax.Array | None = None) -> jax.Array:
        x = flat(features)
        if taus is None:  # One in each equal share, so that even a few give a fair mean.
            within = jax.random.uniform(self.make_rng(NOISE), (1, self.acting_taus))
            taus = (jnp.arange(self.acting_taus) + within) / self.acting_taus
        cosines = jnp.cos(np.pi * jnp.arange(1, COSINES + 1) * taus[..., None])
        embedded = nn.Dense(x.shape[-1], kernel_init=FAN_IN, name=EMBEDDING)(cosines)
        mixed = jax.lax.collapse(x[:, None] * nn.relu(embedded), 0, 2)
        hidden = nn.relu(nn.Dense(self.hidden_size, kernel_init=FAN_IN, name="hidden")(mixed))
        return self.values(hidden).reshape(len(x), taus.shape[1], -1).swapaxes(1, 2)
