"""DrQ (Kostrikov et al. 2021): DQN on frames that are shifted at random as they are drawn.

jaxrl train dqn/pong agent.name=drq --plugin examples/drq.py
"""

import jax
import jax.numpy as jnp
from pydantic import NonNegativeInt

import jaxrl


class Settings(jaxrl.DQNSettings):
    shift: NonNegativeInt = 2
    """The most pixels in each direction. The paper shifts frames of 84x84 by 4."""


def shifted(images: jax.Array, key: jax.Array, shift: int) -> jax.Array:
    """Each of [N, height, width, channels] by its own offset, with its edges drawn out."""
    if images.ndim != 4:
        raise ValueError(f"drq shifts images, and the observations have shape {images.shape[1:]}")
    padded = jnp.pad(images, [(0, 0), (shift, shift), (shift, shift), (0, 0)], mode="edge")
    corners = jax.random.randint(key, (len(images), 2), 0, 2 * shift + 1)

    def crop(image: jax.Array, corner: jax.Array) -> jax.Array:
        return jax.lax.dynamic_slice(image, (corner[0], corner[1], 0), images.shape[1:])

    return jax.vmap(crop)(padded, corners)


@jaxrl.register("agent", "drq", Settings)
def make(config: jaxrl.Config[Settings], env: jaxrl.Env) -> jaxrl.Agent:
    def augment(batch: jaxrl.Transitions, key: jax.Array) -> jaxrl.Transitions:
        key, next_key = jax.random.split(key)
        return batch._replace(
            obs=shifted(batch.obs, key, config.agent.shift),
            next_obs=shifted(batch.next_obs, next_key, config.agent.shift),
        )

    return jaxrl.make_agent(config, env, transform=augment)
