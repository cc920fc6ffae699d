"""The gradient of a mean over a batch, taken in parts so that activations stay small."""

import math
from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jax.custom_batching import sequential_vmap

from jaxrl.agents.common.minibatches import Batch, Minibatch
from jaxrl.core import collectives
from jaxrl.core.fusion import on_cpu
from jaxrl.core.types import Key, Metrics, Rollout, Tree

# On a CPU their activations fit in the cache, and on a GPU IMPALA's take a few GB.
MICRO_BATCH_IMAGES, GPU_MICRO_BATCH_IMAGES = 48, 512


def mean_gradient(
    terms: Callable[[Tree, Minibatch], Metrics], params: Tree, minibatch: Minibatch, split: bool
) -> tuple[Tree, Metrics, jax.Array | None]:
    """The gradient of the mean "loss", each term's mean, and with replay each "error".

    Unless `split`, the terms see the whole batch at once, on every device. Otherwise the gradient
    is of this device's share, for `Optimizer.step` to average.
    """
    rows, key = minibatch[:3], minibatch.key
    axes = _axes_of_rows(minibatch)
    count = jnp.maximum(minibatch.valid.sum(), 1) / (collectives.devices() if split else 1)
    if split:
        rows, key = jax.tree.map(collectives.own_part, rows, axes), collectives.own_key(key)

    @partial(jax.grad, has_aux=True)
    def gradient(params: Tree, rows: Tree, key: Key) -> tuple[jax.Array, Tree]:
        part = Minibatch(*rows, key, minibatch.step, minibatch.number)  # type: ignore[call-arg]
        each = terms(params, part)
        error = None if isinstance(part.batch, Batch) else each.pop("error", each["loss"])
        each["loss"] *= part.weight
        means = {name: jnp.where(part.valid, x, 0).sum() / count for name, x in each.items()}
        return means["loss"], (means, error)

    def add_up(total: Tree, rows_and_key: tuple[Tree, Key]) -> tuple[Tree, Tree]:
        grads, results = gradient(params, *rows_and_key)
        return jax.tree.map(jnp.add, total, grads), results

    def in_micro_batches() -> tuple[Tree, Tree]:
        parts = _count_micro_batches(rows[1])
        if parts == 1:
            return gradient(params, rows, key)
        cut = jax.tree.map(partial(_cut, parts), rows, axes)
        zeros = jax.tree.map(jnp.zeros_like, params)
        grads, (means, error) = jax.lax.scan(add_up, zeros, (cut, jax.random.split(key, parts)))
        return grads, (jax.tree.map(jnp.sum, means), jax.tree.map(jnp.ravel, error))

    images = any(x.ndim - minibatch.valid.ndim >= 3 for x in jax.tree.leaves(minibatch.batch.obs))
    if images and split:
        grads, (means, error) = _seed_by_seed(in_micro_batches) if on_cpu() else in_micro_batches()
    else:
        grads, (means, error) = gradient(params, rows, key)
    return grads, collectives.mean(means), collectives.joined(error) if split else error


def _axes_of_rows(minibatch: Minibatch) -> Tree:
    """For each array of the batch, `valid` and `weight`, the axis along which it may be cut."""
    batch, axis = minibatch.batch, minibatch.valid.ndim - 1
    axes = jax.tree.map(lambda _: axis, minibatch[:3])
    if sequence := getattr(batch, "sequence", None):
        return axes[0]._replace(sequence=jax.tree.broadcast(Rollout(1, 1, 1, 0), sequence)), 0, 0  # type: ignore[arg-type]
    return axes


def _cut(parts: int, x: jax.Array, axis: int) -> jax.Array:
    return jnp.moveaxis(x.reshape(*x.shape[:axis], parts, -1, *x.shape[axis + 1 :]), axis, 0)


def _count_micro_batches(valid: jax.Array) -> int:
    sequences = valid.shape[-1]
    even_splits = (parts for parts in range(1, sequences + 1) if sequences % parts == 0)
    ideal = valid.size / (MICRO_BATCH_IMAGES if on_cpu() else GPU_MICRO_BATCH_IMAGES)
    return min(even_splits, key=lambda parts: abs(math.log(parts / ideal)))


def _seed_by_seed(function: Callable[[], Tree]) -> Tree:
    """`function()`, as a loop under vmap: all the seeds at once would not fit in the cache."""
    # Whatever the function closes over becomes an argument, as a custom vmap needs.
    program, shapes = jax.make_jaxpr(function, return_shape=True)()
    evaluate = sequential_vmap(partial(jax.core.eval_jaxpr, program.jaxpr))
    return jax.tree.unflatten(jax.tree.structure(shapes), evaluate(program.consts))
