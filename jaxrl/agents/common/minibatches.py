"""The batches that an on-policy loss sees, and how a rollout is cut into them."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxrl.core.errors import InputError
from jaxrl.core.settings import Config
from jaxrl.core.types import Key, Rollout, Tree


class Batch(NamedTuple):
    """Transitions of a rollout, for an on-policy loss. Arrays lead with [T, B].

    With a memory, and for `impala`, they are B sequences of T steps. Otherwise T is 1 and their
    order is random. The fields that only a policy has are None for `pqn`.
    """

    obs: Tree
    first: jax.Array  # Whether `obs` begins an episode.
    action: jax.Array  # As the policy sampled it, before clipping and scaling to the bounds.
    reward: jax.Array  # For the action.
    log_prob: Any  # Of the action, under the policy that took it.
    value: jax.Array  # Of `obs`, by the network that acted.
    advantage: Any  # PPO and REINFORCE have standardised it.
    target: jax.Array  # For the value.
    valid: jax.Array  # False on a reset step, which is no transition and counts in no mean.
    memory: Tree  # Before the first step, as [1, B, ...].
    records: Tree = None  # Layers' outputs from acting, which A2C reuses.
    old_policy: Any = None  # The distribution that took the action.
    info: Tree = None  # What the environment gave beside `obs`.
    discount: Any = None  # After the action: 0 at a termination, and otherwise 1.
    final_value: Any = None  # In sequences, of the observation after the last step, as [1, B].


class Minibatch(NamedTuple):
    """All that one gradient step is given."""

    batch: Any  # A `Batch`, or `Transitions`.
    valid: jax.Array  # The transitions that count.
    weight: jax.Array  # Of each one's loss.
    key: Key
    step: jax.Array
    number: jax.Array  # Gradient steps so far, as if learning began at step 0. Unbatched.


def batch_of(rollout: Rollout, **fields: Any) -> Batch:
    """Its `obs` still has the rollout's last step, because cutting that off would copy them all."""
    timesteps, shape = rollout.timesteps, rollout.timesteps.first.shape
    info = {k: x[:-1] for k, x in timesteps.info.items() if getattr(x, "shape", ())[:2] == shape}
    return Batch(
        obs=timesteps.obs,
        first=timesteps.first[:-1],
        reward=timesteps.reward[1:],
        valid=rollout.valid,
        memory=jax.tree.map(lambda x: x[None], rollout.memory),
        info=info | fields.pop("info", {}),
        discount=timesteps.discount[1:],
        **fields,
    )


def acted_on(rollout: Rollout) -> jax.Array:
    """`valid`, for all T + 1 timesteps."""
    return jnp.pad(rollout.valid, [(0, 1), (0, 0)])


def as_sequences(batch: Batch) -> Batch:
    """Makes every transition a sequence of its own, unless a memory ties it to those before."""
    if jax.tree.leaves(batch.memory):
        return batch
    return jax.tree.map(lambda x: x.reshape(1, -1, *x.shape[2:]), batch._replace(final_value=None))


def whole(batch: Batch) -> Batch:
    return as_sequences(batch._replace(obs=jax.tree.map(lambda x: x[:-1], batch.obs)))


def take(batch: Batch, sequences: jax.Array) -> Batch:
    taken = jax.tree.map(lambda x: x.at[:, sequences].get(mode="promise_in_bounds"), batch)
    return jax.tree.map(lambda x: x[: len(batch.valid)], taken)


def check_minibatches(config: Config, count: int, in_sequences: bool = False) -> None:
    if in_sequences or config.network.memory != "none":
        whole, name = config.env.num_envs, "env.num_envs, since it learns from whole sequences"
    else:
        whole, name = config.steps_per_update, "env.num_envs x agent.rollout_length"
    if whole % count:
        raise InputError(f"agent.num_minibatches = {count} should divide {whole} ({name})")


def shuffled(batch: Batch, key: Key, epochs: int, minibatches: int) -> jax.Array:
    """The indices of the sequences for each gradient step."""
    count = batch.valid.shape[1]
    orders = jax.vmap(partial(_permutation, count=count))(jax.random.split(key, epochs))
    return orders.reshape(epochs * minibatches, -1)


def _permutation(key: Key, count: int) -> jax.Array:
    """Sorts random numbers whose last bits are the index: a CPU is slow to sort pairs."""
    index_bits = (count - 1).bit_length()
    if index_bits > 12:  # The random bits that are left would often tie.
        return jax.random.permutation(key, count)
    tagged = jax.random.bits(key, (count,), jnp.uint32) << index_bits | jnp.arange(
        count, dtype=jnp.uint32
    )
    return (jnp.sort(tagged, stable=False) % 2**index_bits).astype(jnp.int32)
