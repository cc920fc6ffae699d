"""Which device holds which replicas of a run, and which shards of each replica."""

import math
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from jaxrl.core import collectives
from jaxrl.core.errors import InputError
from jaxrl.core.types import Tree
from jaxrl.runs.process import hosts
from jaxrl.runs.storage.arrays import Arrays

REPLICAS = "replicas"


def _grid(devices: int, replicas: int) -> tuple[int, int]:
    """Replicas are spread first, because they never talk to each other."""
    rows = math.gcd(devices, replicas)
    return rows, devices // rows


def count_devices(asked: int | None, before: int | None, replicas: int, shards: int) -> int:
    """Unless asked, as many as `before`; for a new run one, or with shards as many as fit."""
    there = jax.device_count()
    fitting = [n for n in range(1, there + 1) if shards % _grid(n, replicas)[1] == 0]
    if hosts.several() and asked not in (None, there):
        raise InputError(f"--devices {asked}: several processes use all their {there} devices")
    if asked is not None and not 1 <= asked <= there:
        raise InputError(f"--devices {asked}: JAX has {there} here")
    most = before or (there if shards > 1 else 1)
    count = there if hosts.several() else asked or max(n for n in fitting if n <= most)
    if count not in fitting:
        raise InputError(
            f"{count} devices cannot share {replicas} seeds x {shards} shards evenly: train more "
            f"seeds, or split each agent with shards={_grid(count, replicas)[1]}"
        )
    if before not in (None, count):
        warnings.warn(
            f"this run had {before} devices and now has {count}, so it will round differently",
            stacklevel=2,
        )
    return count


class Block(NamedTuple):
    """One device's part, as indices into arrays that lead with the replica, and maybe the shard."""

    device: Any = None
    by_replica: tuple[slice, ...] = ()
    by_shard: tuple[slice, ...] = ()


class Placement:
    """A grid of devices: its rows share the replicas, and its columns each replica's shards."""

    def __init__(self, devices: int, replicas: int, shards: int) -> None:
        self.devices, self.shards = devices, shards
        self.rows, self.columns = _grid(devices, replicas)
        grid = np.array(jax.devices()[:devices]).reshape(self.rows, self.columns)
        self._mesh = Mesh(grid, (REPLICAS, collectives.AXIS), axis_types=(AxisType.Auto,) * 2)
        self.by_replica = PartitionSpec(REPLICAS)
        self.by_shard = PartitionSpec(REPLICAS, collectives.AXIS) if shards > 1 else self.by_replica
        self._to_all = jax.jit(lambda tree: tree, out_shardings=self._sharding(PartitionSpec()))

        self.blocks: dict[tuple[int, ...], Block] = {}  # Of this host, by row and column.
        for (row, column), device in np.ndenumerate(grid):
            if device.process_index == jax.process_index():
                index = _share(row, self.rows, replicas), _share(column, self.columns, shards)
                self.blocks[row, column] = Block(device, index[:1], index[: len(self.by_shard)])

    def _sharding(self, specs: Tree) -> Tree:
        return jax.tree.map(lambda spec: NamedSharding(self._mesh, spec), specs)

    def jit(self, function: Callable[..., Tree], takes: Tree, gives: Tree, **options: Any) -> Any:
        """A program in which each device runs the function on its own block."""
        if self.devices == 1:
            return jax.jit(function, **options)
        # Unchecked, a gradient is the device's own, and a callback's results may differ by device.
        mapped = jax.shard_map(
            function, mesh=self._mesh, in_specs=takes, out_specs=gives, check_vma=False
        )
        return jax.jit(
            mapped,
            in_shardings=self._sharding(takes),
            out_shardings=self._sharding(gives),
            **options,
        )

    def gather(self, tree: Tree) -> Tree:
        """The whole of each array, on one device. Every host must ask at the same time."""
        if self.devices == 1:
            return tree
        return jax.tree.map(lambda x: x.addressable_data(0), self._to_all(tree))

    def spread(self, tree: Tree) -> Tree:
        """From arrays that lead with the replica, and that every host has whole."""
        parts = [jax.tree.map(lambda x, b=b: x[b.by_replica], tree) for b in self.blocks.values()]
        return self.assemble(parts, self.by_replica)

    def parts(self, tree: Tree) -> Iterator[Tree]:
        """What each of this host's blocks holds."""
        for block in self.blocks.values():
            yield jax.tree.map(lambda x, on=block.device: _part_on(x, on), tree)

    def assemble(self, parts: Sequence[Tree], spec: PartitionSpec) -> Tree:
        """The inverse of `parts`."""
        devices = [block.device for block in self.blocks.values()]

        def whole(*pieces: jax.Array) -> jax.Array:
            shape = list(pieces[0].shape)
            for axis, name in enumerate(spec):
                shape[axis] *= self._mesh.shape[name]
            return jax.make_array_from_single_device_arrays(
                tuple(shape), self._sharding(spec), jax.device_put(list(pieces), devices)
            )

        return parts[0] if self.devices == 1 else jax.tree.map(whole, *parts)

    def merge(self, parts: Sequence[Arrays]) -> Arrays:
        """Joins a snapshot from each of this host's blocks with those of the other hosts."""
        own = {
            f"{row} {column} {name}": x
            for (row, column), part in zip(self.blocks, parts, strict=True)
            for name, x in part.items()
        }
        every = {name: x for arrays in hosts.everyones(own) for name, x in arrays.items()}

        def join_row(row: int, name: str) -> np.ndarray:
            return _join([every[f"{row} {column} {name}"] for column in range(self.columns)], 1)

        return {name: _join([join_row(r, name) for r in range(self.rows)], 0) for name in parts[0]}


def _share(index: int, parts: int, total: int) -> slice:
    return slice(index * total // parts, (index + 1) * total // parts)


def _part_on(x: jax.Array, device: Any) -> jax.Array:
    return next(shard.data for shard in x.addressable_shards if shard.device == device)


def _join(parts: list[np.ndarray], axis: int) -> np.ndarray:
    """A log of actions may be shorter on one device. Zeros then go before its first entry."""
    if len(parts) == 1:
        return parts[0]
    shape = np.max([part.shape for part in parts], axis=0)
    padded = [np.pad(part, [(lack, 0) for lack in shape - part.shape]) for part in parts]
    return np.concatenate(padded, axis)
