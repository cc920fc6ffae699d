"""The model that a fit saved."""

from typing import Any

import jax

from jaxrl.models import build_learner
from jaxrl.models.contract import Facts, Learner
from jaxrl.runs.arrays import from_arrays
from jaxrl.runs.folder import RunFolder
from jaxrl.runs.policies import load_checkpoint
from jaxrl.types import Tree


def load_state(folder: RunFolder, learner: Learner, which: str) -> tuple[int, Tree]:
    checkpoint = load_checkpoint(folder.checkpoints, which, "learner")
    like = jax.eval_shape(learner.init, jax.random.key(0))
    return checkpoint.step, from_arrays(checkpoint.items["learner"], like)


def load_model(folder: RunFolder, which: str) -> Any:
    """It needs no data: the checkpoint has the facts about them."""
    config, newest = folder.fit_config(), folder.checkpoints.load_newest([])
    learner = build_learner(config, Facts(**newest.notes["data"]["facts"]))
    return learner.open(load_state(folder, learner, which)[1].params)
