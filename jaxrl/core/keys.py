"""A user's random key, as the kind that states hold."""

import functools

import jax

from jaxrl.core.types import Key


def usual_key(key: Key) -> Key:
    """States keep only a key's data, which is read back as JAX's default kind of key."""
    usual = jax.random.key(0)
    if jax.random.key_impl(key) == jax.random.key_impl(usual):
        return key
    return functools.reduce(jax.random.fold_in, jax.random.key_data(key), usual)
