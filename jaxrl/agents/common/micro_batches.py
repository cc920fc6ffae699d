"""The gradient of a mean over a batch, taken in parts so that activations stay small."""

import math
from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jax.custom_batching import sequential_vmap

from jaxrl.agents.common.minibatches import Batch
from jaxrl.core import collectives
from jaxrl.core.fusion import on_cpu
from jaxrl.core.types import Key, Metrics, Tree

# On a CPU their activations fit in the cache, and on a GPU IMPALA's take a few GB.
MICRO_BATCH_IMAGES, GPU_MICRO_BATCH_IMAGES = 48, 512


def mean_gradient(
    terms: Callable[[Tree, Batch, Key], Metrics], params: Tree, batch: Batch, key: Key, split: bool
) -> tuple[Tree, Metrics]:
    """The mean of each [T, B] term over the valid transitions, and the gradient of the mean "loss".

    Unless `split`, the terms see the whole batch at once, on every device. Otherwise the gradient
    is of this device's share, for `Optimizer.step` to average.
    """
    count = jnp.maximum(batch.valid.sum(), 1) / (collectives.devices() if split else 1)
    if split:
        batch, key = collectives.own_part(batch, axis=1), collectives.own_key(key)

    def share(params: Tree, part: Batch, key: Key) -> tuple[jax.Array, Metrics]:
        each = terms(params, part, key)
        means = {name: jnp.where(part.valid, x, 0).sum() / count for name, x in each.items()}
        return means["loss"], means

    def add_up(total: Tree, part_and_key: tuple[Batch, Key]) -> tuple[Tree, Metrics]:
        grads, means = gradient(params, *part_and_key)
        return jax.tree.map(jnp.add, total, grads), means

    def in_micro_batches() -> tuple[Tree, Metrics]:
        parts = _count_micro_batches(batch)
        if parts == 1:
            return gradient(params, batch, key)
        cut = jax.tree.map(
            lambda x: x.reshape(len(x), parts, -1, *x.shape[2:]).swapaxes(0, 1), batch
        )
        zeros = jax.tree.map(jnp.zeros_like, params)
        grads, means = jax.lax.scan(add_up, zeros, (cut, jax.random.split(key, parts)))
        return grads, jax.tree.map(jnp.sum, means)

    gradient = jax.grad(share, has_aux=True)
    images = any(leaf.ndim >= 5 for leaf in jax.tree.leaves(batch.obs))
    if images and split:
        grads, means = _seed_by_seed(in_micro_batches) if on_cpu() else in_micro_batches()
    else:
        grads, means = gradient(params, batch, key)
    return grads, collectives.mean(means)


def _count_micro_batches(batch: Batch) -> int:
    sequences = batch.valid.shape[1]
    even_splits = (parts for parts in range(1, sequences + 1) if sequences % parts == 0)
    ideal = batch.valid.size / (MICRO_BATCH_IMAGES if on_cpu() else GPU_MICRO_BATCH_IMAGES)
    return min(even_splits, key=lambda parts: abs(math.log(parts / ideal)))


def _seed_by_seed(function: Callable[[], Tree]) -> Tree:
    """`function()`, as a loop under vmap: all the seeds at once would not fit in the cache."""
    # Whatever the function closes over becomes an argument, as a custom vmap needs.
    program, shapes = jax.make_jaxpr(function, return_shape=True)()
    evaluate = sequential_vmap(partial(jax.core.eval_jaxpr, program.jaxpr))
    return jax.tree.unflatten(jax.tree.structure(shapes), evaluate(program.consts))
