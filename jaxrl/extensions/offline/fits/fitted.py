"""The model that a fit saved."""

import os
from typing import Any

import jax

from jaxrl.core.types import Tree
from jaxrl.extensions.offline.config import stored_config
from jaxrl.extensions.offline.models import build_fitter
from jaxrl.extensions.offline.models.contract import DatasetSpec, Fitter
from jaxrl.runs.folder import RunFolder
from jaxrl.runs.policies.loading import load_checkpoint
from jaxrl.runs.storage.arrays import from_arrays


def load_state(folder: RunFolder, fitter: Fitter, which: str) -> tuple[int, Tree]:
    checkpoint = load_checkpoint(folder.checkpoints, which, "learner")
    like = jax.eval_shape(fitter.init, jax.random.key(0))
    return checkpoint.step, from_arrays(checkpoint.items["learner"], like)


def load_model(path: str | os.PathLike[str], checkpoint: str | int = "best") -> Any:
    """What `jaxrl fit` made, at the "best" or "latest" checkpoint, or at a step."""
    folder = RunFolder(path)
    config, newest = stored_config(folder), folder.checkpoints.load_newest([])
    # No data is needed: the checkpoint says what it was like.
    fitter = build_fitter(config, DatasetSpec(**newest.notes["data"]["facts"]))
    return fitter.open(load_state(folder, fitter, str(checkpoint))[1].params)
