"""What `jaxrl fit` needs of a model, and what a model may know of its data."""

from collections.abc import Callable, Iterator
from typing import Any, ClassVar, NamedTuple, Protocol

import jax
import numpy as np
from pydantic import BaseModel, SerializeAsAny, model_validator

from jaxrl.agents.common.optimizers import Schedule, annealed
from jaxrl.core.settings import NetworkSettings, RunSettings, Settings
from jaxrl.core.types import Key, Metrics, Tree
from jaxrl.core.values import Count, Name, Positive, Size

# Windows of consecutive rows, [N, length, ...]. Past its game's end a window is not "valid", and 0.
Batch = dict[str, Any]
Figures = dict[str, float]


class DatasetSpec(BaseModel):
    """About a dataset."""

    game: str
    shapes: dict[str, tuple[int, ...]]  # Of one row of each array.
    stack: int = 1  # How many of the frames an agent sees at once.
    num_actions: int | None = None  # Unless they are real numbers.
    actions: tuple[int | str, ...] | None = None  # The game's own, if they are a subset.
    steps_per_second: float = 30


class ModelSettings(Settings):
    name: str
    """The model: ram, ram-reference, frames, probe or gan."""
    learning_rate: Positive = 1e-3
    """Adam's step size."""
    anneal_learning_rate: bool = True
    """Whether the rate falls linearly to 0."""
    batch_size: Size = 64
    """Examples in each gradient step."""

    chunk: ClassVar[int] = 100  # Gradient steps in one compiled call. Part of what a seed means.
    takes_torso: ClassVar[bool] = False

    def needs(self, game: str) -> tuple[str, ...]:
        """The arrays that it reads."""
        raise NotImplementedError


class FitConfig(RunSettings):
    """Every setting of a fit, checked. Its steps are gradient steps."""

    total_steps: Count = 20_000
    """Gradient steps. They are rounded up to whole chunks of 25 to 100."""
    log_every: Count = 100
    eval_every: Count = 1_000
    """Steps between validations, which decide the best checkpoint."""
    data: Name = ""
    """What --data names: a dataset's folder, or a .npz file of images."""
    model: SerializeAsAny[ModelSettings]
    network: SerializeAsAny[NetworkSettings] | None = None

    # A fit compares the files of its data themselves.
    free_keys: ClassVar[frozenset[str]] = RunSettings.free_keys | {"data"}

    @model_validator(mode="after")
    def _one_seed(self) -> "FitConfig":
        if len(self.seeds) > 1:
            raise ValueError("seeds: a fit takes one seed")
        return self

    def schedule(self) -> Schedule:
        steps = self.total_steps if self.model.anneal_learning_rate else None
        return annealed(self.model.learning_rate, steps)

    def unused_keys(self) -> dict[str, str]:
        keys = ("network.memory", "network.shared", "network.freeze_torso") if self.network else ()
        return self.model.unused_keys() | dict.fromkeys(keys, "model.name")

    @property
    def steps_per_update(self) -> int:
        return self.model.chunk


class Examples(Protocol):
    """The games of one split."""

    def draw(self, length: int, count: int, rng: np.random.Generator) -> Batch:
        """Windows at random."""

    def sweep(self, length: int, size: int, at_most: int | None = None) -> Iterator[Batch]:
        """Batches of `size` windows: one from each row, or about `at_most` spread evenly."""


class Scores(NamedTuple):
    model: Figures  # Both have a "loss".
    baseline: Figures


def _no_pictures(params: Tree, examples: Examples) -> dict[str, np.ndarray]:
    return {}


class Fitter(NamedTuple):
    """A model as functions of a state, whose `params` are its weights and what it surveyed."""

    window: int  # The rows in a training example.
    init: Callable[[Key], Tree]
    # (params, the training games) -> params with the statistics that it takes once, before learning
    survey: Callable[[Tree, Examples], Tree]
    # (state, batch, key, step) -> (state, metrics)
    update: Callable[[Tree, Batch, Key, jax.Array], tuple[Tree, Metrics]]
    # (params, held-out games, whether a quick sample will do) -> scores
    evaluate: Callable[[Tree, Examples, bool], Scores]
    # (params) -> what `load_model` gives
    open: Callable[[Tree], Any]
    # (params, held-out games) -> uint8 pictures [H, W, 3] or films [T, H, W, 3], by file name
    illustrate: Callable[[Tree, Examples], dict[str, np.ndarray]] = _no_pictures
