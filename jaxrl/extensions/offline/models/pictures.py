"""Small frames: a sample of a split's, and some side by side, large enough to look at."""

import numpy as np

from jaxrl.extensions.offline.models.contract import Examples

SIDE = 128


def gather(examples: Examples, count: int) -> np.ndarray:
    """About that many frames, spread evenly."""
    return np.concatenate([x["frames"][x["valid"]] for x in examples.sweep(1, 256, count)])


def tiled(grid: np.ndarray) -> np.ndarray:
    """From uint8 [rows, columns, height, width, channels] to one RGB picture."""
    zoom = max(SIDE // grid.shape[2], 1)
    grid = grid if grid.shape[-1] == 3 else grid[..., -1:].repeat(3, -1)
    grid = np.pad(grid.repeat(zoom, 2).repeat(zoom, 3), [(0, 0), (0, 0), (1, 1), (1, 1), (0, 0)])
    rows, columns, height, width, _ = grid.shape
    return grid.swapaxes(1, 2).reshape(rows * height, columns * width, 3)
