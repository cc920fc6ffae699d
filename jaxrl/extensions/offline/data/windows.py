"""Windows of consecutive rows from one split of a dataset, with one shard in memory at a time."""

import math
from collections.abc import Iterable, Iterator

import numpy as np

from jaxrl.core.errors import InputError
from jaxrl.extensions.offline.data.dataset import MANIFEST, Dataset, Manifest, Shard, pair_starts
from jaxrl.extensions.offline.models.contract import Batch
from jaxrl.runs.storage.arrays import Arrays

# One draw, or one quick sweep, opens so many shards as fit in these limits.
MOST_SHARDS, MOST_BYTES_PER_ROW = 32, 32_000


class Windows:
    def __init__(
        self, dataset: Dataset, manifest: Manifest, split: str, names: Iterable[str]
    ) -> None:
        self._dataset, self._split = dataset, split
        self._names = sorted({*names, "game", "first", "last"})
        self._shards = [shard for shard in manifest.shards if shard.pairs[split]]
        if not self._shards:
            raise InputError(
                f"{dataset.path / MANIFEST} has no {split} games: collect more steps or games"
            )
        self._pairs = np.array([shard.pairs[split] for shard in self._shards])
        width = sum(math.prod(manifest.facts.shapes[name]) for name in names)
        self._at_once = int(np.clip(MOST_BYTES_PER_ROW // width, 4, MOST_SHARDS))

    def draw(self, length: int, count: int, rng: np.random.Generator) -> Batch:
        """Each row is equally likely to begin a window, but one draw's come from a few shards."""
        chosen = rng.choice(len(self._shards), self._at_once, p=self._pairs / self._pairs.sum())
        counts = np.bincount(rng.choice(chosen, count))
        parts = []
        for index in np.flatnonzero(counts):
            arrays, starts = self._open(self._shards[index])
            parts.append(_cut(arrays, rng.choice(starts, counts[index]), length))
        order = rng.permutation(count)
        return {name: x[order] for name, x in _join(parts).items()}

    def sweep(self, length: int, size: int, at_most: int | None = None) -> Iterator[Batch]:
        """The last batch is filled up with windows that are not valid."""
        chosen, stride = np.arange(len(self._shards)), 1
        if at_most:
            chosen = chosen[:: -(-len(chosen) // MOST_SHARDS)]
            stride = -(-self._pairs[chosen].sum() // at_most)
        parts, filled, passed = [], 0, 0
        for index in chosen:
            arrays, every = self._open(self._shards[index])
            starts = every[-passed % stride :: stride]
            passed += len(every)
            while len(starts):
                taken, starts = starts[: size - filled], starts[size - filled :]
                parts.append(_cut(arrays, taken, length))
                filled += len(taken)
                if filled == size:
                    yield _join(parts)
                    parts, filled = [], 0
        if parts:
            blank = {
                k: np.zeros((size - filled, *x.shape[1:]), x.dtype) for k, x in parts[0].items()
            }
            yield _join([*parts, blank])

    def _open(self, shard: Shard) -> tuple[Arrays, np.ndarray]:
        """The arrays, and the environment and row of each start."""
        arrays = self._dataset.read(shard, self._names)
        return arrays, np.argwhere(pair_starts(arrays, self._split).T)


def _cut(arrays: Arrays, starts: np.ndarray, length: int) -> Batch:
    game, column, rows = arrays["game"], starts[:, :1], starts[:, 1:] + np.arange(length)
    inside, rows = rows < len(game), rows.clip(max=len(game) - 1)
    valid = inside & (game[rows, column] == game[rows[:, :1], column])
    batch = {name: x[rows, column] for name, x in arrays.items() if name != "game"}
    for x in batch.values():
        x[~valid] = 0  # The next game may be of another split.
    return batch | {"valid": valid}


def _join(parts: list[Batch]) -> Batch:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
