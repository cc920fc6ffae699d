"""The head of SPR (Schwarzer et al. 2021): action values, and a model of its own features."""

from functools import partial
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxrl import losses
from jaxrl.networks.conv import Conv
from jaxrl.networks.q_values import QValues
from jaxrl.networks.trunk import flat

PREDICTOR = "predictor"
GLOROT = nn.initializers.glorot_uniform()


class Predictions(NamedTuple):
    """What the network of `spr` gives when it is also given [N, K] actions."""

    q: jax.Array
    projection: jax.Array  # [N, hidden], of the observation itself.
    predicted: jax.Array  # [N, K, hidden], for the projection after each of the actions.


class SelfPredictive(nn.Module):
    """Gives the values of actions or, when it is given [N, K] actions to imagine, `Predictions`."""

    values: QValues
    hidden_size: int

    @nn.compact
    def __call__(
        self, features: jax.Array, actions: jax.Array | None = None
    ) -> jax.Array | Predictions:
        project = nn.Dense(self.hidden_size, kernel_init=GLOROT, name="projection")
        is_map = features.ndim == 4
        latents = [_rescaled(features if is_map else flat(features)[:, None, None])]
        if actions is None:
            return self.values(nn.relu(project(flat(latents[0]))))

        conv = partial(
            Conv, latents[0].shape[-1], 3 if is_map else 1, 1, "SAME", kernel_init=GLOROT
        )
        first, second = conv(name="transition_0"), conv(name="transition_1")
        for action in jax.nn.one_hot(actions.T, self.values.actions):
            planes = jnp.broadcast_to(
                action[:, None, None], (*latents[0].shape[:3], action.shape[1])
            )
            x = jnp.concatenate([latents[-1], planes], -1)
            latents.append(_rescaled(nn.relu(second(nn.relu(first(x))))))
        projections = project(jnp.stack([flat(x) for x in latents], 1))
        predict = nn.Dense(self.hidden_size, kernel_init=GLOROT, name=PREDICTOR)
        now, later = projections[:, 0], projections[:, 1:]
        return Predictions(self.values(nn.relu(now)), now, predict(later))


def _rescaled(x: jax.Array) -> jax.Array:
    """Each row to between 0 and 1."""
    rows = flat(x)
    # The gradient of `max` is NaN if XLA computes its input twice, and rounds it differently.
    low, high = (losses.of_action(rows, at)[:, None] for at in (rows.argmin(1), rows.argmax(1)))
    return ((rows - low) / (high - low + 1e-5)).reshape(x.shape)
