"""The images of a .npz file as examples. Unlike a dataset, they are all in memory."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from jaxrl.core.errors import InputError
from jaxrl.extensions.offline.models.contract import Batch

OVERSHOOT = 0.2  # Of white. Resizing leaves pixels a little beyond their range.
DARKEST = 32  # Pictures with nothing brighter are on another scale.


def read_images(path: Path) -> np.ndarray:
    """The file's largest array of images, as uint8 [N, height, width, channels]."""
    try:
        with path.open("rb") as file:
            arrays = [x for x in np.load(file).values() if x.ndim in (3, 4)]
    except Exception as error:  # A damaged archive fails in many ways.
        raise InputError(f"cannot read {path} as a .npz file: {error}") from None
    images = max(arrays, key=np.size, default=np.zeros((0, 0, 0)))
    images = images[..., None] if images.ndim == 3 else images
    if len(images) < 10 or images.shape[-1] not in (1, 3) or images.dtype.kind not in "buif":
        raise InputError(f"{path} has no array of ten or more grey or RGB images, channels last")
    low, high = float(images.min()), float(images.max())
    white = 1 if high <= 1 + OVERSHOOT else 255
    fits = -OVERSHOOT * white <= low <= high <= (1 + OVERSHOOT) * white
    if not fits or 1 + OVERSHOOT < high < DARKEST:
        raise InputError(
            f"{path}: pixels should be from 0 to 255 or from 0 to 1, and these are from {low:g} to "
            f"{high:g}; scale them so that white is 255"
        )
    if images.dtype == np.uint8 and white == 255:
        return images
    return np.round(images * np.float64(255 / white)).clip(0, 255).astype(np.uint8)


class Images:
    """Each is a window of one row."""

    def __init__(self, images: np.ndarray) -> None:
        self._images = images

    def _batch(self, indices: np.ndarray) -> Batch:
        return {"frames": self._images[indices, None], "valid": np.ones((len(indices), 1), bool)}

    def draw(self, length: int, count: int, rng: np.random.Generator) -> Batch:
        return self._batch(rng.integers(len(self._images), size=count))

    def sweep(self, length: int, size: int, at_most: int | None = None) -> Iterator[Batch]:
        count = len(self._images)
        chosen = np.arange(0, count, -(-count // (at_most or count)))
        return (self._batch(chosen[i : i + size]) for i in range(0, len(chosen), size))
