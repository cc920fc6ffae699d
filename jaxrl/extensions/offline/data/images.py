"""The images of a .npz file as examples. Unlike a dataset, they are all in memory."""

import zipfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from jaxrl.core.errors import InputError
from jaxrl.extensions.offline.models.contract import Batch


def read_images(path: Path) -> np.ndarray:
    """The file's largest array of images, as uint8 [N, height, width, channels]."""
    try:
        with path.open("rb") as file:
            arrays = [x for x in np.load(file).values() if x.ndim in (3, 4)]
    except (OSError, ValueError, EOFError, AttributeError, zipfile.BadZipFile) as error:
        raise InputError(f"cannot read {path}: {error}") from None
    images = max(arrays, key=np.size, default=np.zeros((0, 0, 0)))
    images = images[..., None] if images.ndim == 3 else images
    if len(images) < 10 or images.shape[-1] not in (1, 3):
        raise InputError(f"{path} has no array of ten or more grey or RGB images, channels last")
    if images.dtype == np.uint8:
        return images
    top = 1 if images.dtype.kind == "f" and images.max() <= 1 else 255
    if not 0 <= images.min() <= images.max() <= top:
        raise InputError(f"{path}: pixels should be from 0 to 255, or floats from 0 to 1")
    return np.round(images * (255 / top)).astype(np.uint8)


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
