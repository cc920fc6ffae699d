"""How far apart two sets of pictures are."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from jaxrl.core.errors import InputError

PROJECTIONS, BATCH, NETWORK_SIDE = 256, 64, 96

Features = Callable[[np.ndarray], ArrayLike]  # From uint8 [N, height, width, channels] to [N, F].


def sliced_distance(first: Any, second: Any) -> float:
    """The Wasserstein distance of two sets' shadows, averaged over fixed random lines."""
    lines = np.random.default_rng(0).standard_normal((first[0].size, PROJECTIONS), np.float32)
    lines /= np.linalg.norm(lines, axis=0)
    one, other = (np.sort(np.reshape(x, (len(x), -1)) @ lines, 0) for x in (first, second))
    return float(abs(one - other).mean())


def frechet_distance(first: np.ndarray, second: np.ndarray, features: Features) -> float:
    """The squared distance of Gaussians fitted to the sets' features (Heusel et al. 2017)."""
    one, other = (_described(x, features) for x in (first, second))
    gap = one.mean(0) - other.mean(0)
    # With covariances A'A and B'B, the root of their product has the singular values of AB'.
    a, b = (np.linalg.qr(x - x.mean(0), mode="r") / np.sqrt(len(x) - 1) for x in (one, other))
    return float(gap @ gap + (a**2).sum() + (b**2).sum() - 2 * np.linalg.norm(a @ b.T, "nuc"))


def _described(pictures: np.ndarray, features: Features) -> np.ndarray:
    if len(pictures) < 2:
        raise InputError("a Fréchet distance needs two pictures or more")
    parts = []
    for batch in np.split(pictures, range(BATCH, len(pictures), BATCH)):
        parts.append(part := np.asarray(features(batch), np.float64))
        if part.ndim != 2 or len(part) != len(batch) or not np.isfinite(part).all():
            raise InputError(
                f"features should give a row of finite numbers for each of {len(batch)} "
                f"pictures, and gave an array of shape {part.shape}"
            )
    return np.concatenate(parts)


def pretrained_features(name: str) -> Features:
    """The pooled features of one of timm's networks, which is downloaded on first use."""
    try:
        import timm
        import torch
    except ImportError:
        raise InputError("model.features needs timm: pip install 'jaxrl[frechet]'") from None
    try:
        network = timm.create_model(name.removeprefix("timm/"), pretrained=True, num_classes=0)
    except (RuntimeError, OSError) as error:
        raise InputError(f"model.features: cannot load {name}: {error}") from None
    mean, deviation = (torch.tensor(network.pretrained_cfg[key]) for key in ("mean", "std"))

    def features(pictures: np.ndarray) -> np.ndarray:
        x = ((torch.tensor(pictures) / 255 - mean) / deviation).permute(0, 3, 1, 2)
        with torch.no_grad():
            x = torch.nn.functional.interpolate(x, NETWORK_SIDE, mode="bilinear", antialias=True)
            return np.asarray(network.eval()(x))

    return features
