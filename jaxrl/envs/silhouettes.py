"""Frames without their background, as Karpathy's "Pong from Pixels" (2016) sees them.

These functions take NumPy's arrays and JAX's alike.
"""

from typing import Any

import numpy as np

SIZE = 80


def against(grey: Any, background: Any) -> Any:
    """255 wherever there is something, and 0 elsewhere."""
    return (grey != background).astype(np.uint8) * np.uint8(255)


def difference(pair: Any) -> Any:
    """One channel: 1 where something has come, and -1 where it has gone."""
    present = (pair > 0).astype(np.int8)
    return present[..., 1:] - present[..., :1]
