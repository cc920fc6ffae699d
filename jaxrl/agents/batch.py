"""The rows that an on-policy loss sees, how they are split, and the gradient of their mean."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple, Protocol, TypeVar

import jax
import jax.numpy as jnp
from jax.custom_batching import sequential_vmap

from jaxrl import across
from jaxrl.errors import InputError
from jaxrl.settings import Config
from jaxrl.types import Key, Metrics, Rollout, Tree

# Rows of images whose activations fit in a CPU's cache.
MICRO_BATCH_ROWS = 48


class Rows(Protocol):
    """A pytree of [T, B, ...] arrays, apart from the first memory, which is [1, B, ...]."""

    @property
    def obs(self) -> Tree: ...
    @property
    def valid(self) -> jax.Array: ...
    @property
    def memory(self) -> Tree: ...


R = TypeVar("R", bound=Rows)


class Batch(NamedTuple):
    """The Rows of a policy gradient."""

    obs: Tree
    first: jax.Array
    action: jax.Array  # As the policy sampled it, before clipping and scaling to the bounds.
    reward: jax.Array
    log_prob: jax.Array
    value: jax.Array
    advantage: jax.Array
    target: jax.Array
    valid: jax.Array
    memory: Tree
    records: Tree = None  # Of the layers' outputs in acting, while the weights are still the same.


def acted_on(rollout: Rollout) -> jax.Array:
    """`valid`, for all T + 1 timesteps."""
    return jnp.pad(rollout.valid, [(0, 1), (0, 0)])


def as_columns(batch: R) -> R:
    """Makes every row a column of its own, unless a memory ties it to the rows before."""
    if jax.tree.leaves(batch.memory):
        return batch
    return jax.tree.map(lambda x: x.reshape(1, -1, *x.shape[2:]), batch)


def take(batch: R, columns: jax.Array) -> R:
    """Its `obs` may still have the rollout's last step: cutting that off would copy them."""
    taken = jax.tree.map(lambda x: x.at[:, columns].get(mode="promise_in_bounds"), batch)
    return jax.tree.map(lambda x: x[: len(batch.valid)], taken)


def check_minibatches(config: Config, count: int) -> None:
    if config.network.memory == "none":
        whole, name = config.steps_per_update, "env.num_envs x agent.rollout_length"
    else:
        whole, name = config.env.num_envs, "env.num_envs, since a memory needs whole sequences"
    if whole % count:
        raise InputError(f"agent.num_minibatches = {count} should divide {whole} ({name})")


def shuffled_columns(batch: Rows, key: Key, epochs: int, minibatches: int) -> jax.Array:
    """A row of column indices for each gradient step."""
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


def mean_gradient(
    row_terms: Callable[[Tree, R], Metrics], params: Tree, batch: R
) -> tuple[Tree, Metrics]:
    """The mean of each [T, B] term over the valid rows, and the gradient of the mean "loss".

    On several devices, the gradient is of this one's columns, for `Descent.apply` to average.
    """
    count = jnp.maximum(batch.valid.sum(), 1) / across.devices()
    batch = across.own_part(batch, axis=1)

    def share(params: Tree, part: R) -> tuple[jax.Array, Metrics]:
        terms = row_terms(params, part)
        means = {name: jnp.where(part.valid, x, 0).sum() / count for name, x in terms.items()}
        return means["loss"], means

    def add_up(total: Tree, part: R) -> tuple[Tree, Metrics]:
        grads, means = gradient(params, part)
        return jax.tree.map(jnp.add, total, grads), means

    def in_micro_batches() -> tuple[Tree, Metrics]:
        parts = _count_micro_batches(batch)
        if parts == 1:
            return gradient(params, batch)
        split = jax.tree.map(
            lambda x: x.reshape(len(x), parts, -1, *x.shape[2:]).swapaxes(0, 1), batch
        )
        grads, means = jax.lax.scan(add_up, jax.tree.map(jnp.zeros_like, params), split)
        return grads, jax.tree.map(jnp.sum, means)

    gradient = jax.grad(share, has_aux=True)
    images = any(leaf.ndim == 5 for leaf in jax.tree.leaves(batch.obs))
    if images and jax.default_backend() == "cpu":
        grads, means = _seed_by_seed(in_micro_batches)
    else:
        grads, means = gradient(params, batch)
    return grads, across.mean(means)


def _count_micro_batches(batch: Rows) -> int:
    columns = batch.valid.shape[1]
    even_splits = (parts for parts in range(1, columns + 1) if columns % parts == 0)
    ideal = batch.valid.size / MICRO_BATCH_ROWS
    return min(even_splits, key=lambda parts: abs(math.log(parts / ideal)))


def _seed_by_seed(function: Callable[[], Tree]) -> Tree:
    """`function()`, as a loop under vmap: all the seeds at once would not fit in the cache."""
    # Whatever the function closes over becomes an argument, as a custom vmap needs.
    program, shapes = jax.make_jaxpr(function, return_shape=True)()
    evaluate = sequential_vmap(partial(jax.core.eval_jaxpr, program.jaxpr))
    return jax.tree.unflatten(jax.tree.structure(shapes), evaluate(program.consts))
