"""The frame predictor: it watches some real frames, and then goes on from its own."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, ClassVar, cast

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.typing import ArrayLike
from optax.contrib import MuonDimensionNumbers
from pydantic import Field

from jaxrl.agents.common.optimizers import kernels
from jaxrl.core.errors import InputError
from jaxrl.core.types import Key, Metrics, Tree
from jaxrl.core.values import Integer, Positive, Size
from jaxrl.extensions.offline.models.contract import (
    Batch,
    DatasetSpec,
    Examples,
    FitConfig,
    Fitter,
    ModelSettings,
    Scores,
)
from jaxrl.extensions.offline.models.pictures import gather, tiled
from jaxrl.extensions.offline.models.supervised import (
    Supervisor,
    add_up,
    count_actions,
    mean,
    means,
    total,
    unbroken,
)
from jaxrl.extensions.offline.networks.frames import CellPredictor, FramePredictor, as_class

BATCH, QUICK_WINDOWS, SURVEYED_FRAMES = 64, 1_024, 1_024
SHOWN_WEIGHT, BUSY_VARIANCE = 3, 50
BLUR_WEIGHT, BLUR_PIXELS = 0.1, 1.5
HARDEST_OF, TRIAL_STEPS = 3, 3
FILMS, FILM_STEPS = 4, 20


class Settings(ModelSettings):
    learning_rate: Positive = 4e-3
    batch_size: Size = 18
    warmup: Annotated[Size, Field(le=100)] = 4
    """Real frames that are watched."""
    horizon: Annotated[Size, Field(le=100)] = 10
    """Frames that are predicted after them."""
    width: Size = 40
    """The width of the hidden layers."""
    convolutional: bool = True
    """A grid of small memories, each of that width, takes the place of one LSTM."""
    classes: Annotated[Integer, Field(ge=2, le=256)] | None = None
    """Choose each pixel among this many grey levels, in place of a regression."""

    chunk: ClassVar[int] = 25

    def needs(self, game: str) -> tuple[str, ...]:
        return "frames", "action"


@dataclass(frozen=True)
class FrameModel:
    facts: DatasetSpec
    params: Tree
    _foresee: Callable[..., tuple[jax.Array, Tree]]

    def predict(self, frames: ArrayLike, actions: ArrayLike) -> jax.Array:
        """From W real frames, and the actions taken on them and on K - 1 more: the next K."""
        frames, actions, shape = (
            jnp.asarray(frames),
            jnp.asarray(actions),
            self.facts.shapes["frames"],
        )
        if frames.dtype != jnp.uint8 or frames.shape[2:] != shape:
            wanted = ("N", "W", *shape)
            raise InputError(f"frames should be uint8 {wanted}, not {frames.dtype} {frames.shape}")
        if actions.ndim != 2 or len(actions) != len(frames) or actions.shape[1] < frames.shape[1]:
            raise InputError(f"actions should be [N, W + K - 1], not {actions.shape}")
        first = jnp.zeros(frames.shape[:2], bool)
        return _as_bytes(self._foresee(self.params, frames, actions, first)[0])


def _as_bytes(frames: jax.Array) -> jax.Array:
    return frames.round().clip(0, 255).astype(jnp.uint8)


def _survey(params: Tree, examples: Examples) -> Tree:
    frames = gather(examples, SURVEYED_FRAMES)
    median = np.quantile(frames, 0.5, axis=0, method="lower").astype(np.float32)
    variance = {"variance": frames.var(0, np.float32)} if "variance" in params else {}
    return params | {"background": median} | variance


def _weighted_errors(params: Tree, errors: jax.Array, truth: jax.Array) -> jax.Array:
    """Without weights, a small thing is cheapest left out."""
    shown = jnp.where(truth != params["background"], SHOWN_WEIGHT, 1)
    return errors * shown / (1 + params["variance"] / BUSY_VARIANCE)


def _blurred_errors(params: Tree, gap: jax.Array) -> jax.Array:
    """By these, a thing that is drawn a little off is better than one that is left out."""
    places = (np.arange(length) / BLUR_PIXELS for length in gap.shape[-3:-1])
    down, across = (jnp.exp(-((x[:, None] - x) ** 2) / 2) for x in places)
    gap /= jnp.sqrt(1 + params["variance"] / BUSY_VARIANCE)
    return BLUR_WEIGHT * jnp.einsum("ab,...bdk,cd->...ack", down, gap, across) ** 2


def muon() -> optax.GradientTransformation:
    """Orthogonalised momentum for the kernels (Jordan et al. 2024), and Adam for the rest."""

    def matrices(params: Tree) -> Tree:
        def axes(is_kernel: bool, x: jax.Array) -> MuonDimensionNumbers | None:
            return MuonDimensionNumbers(tuple(range(x.ndim - 1)), -1) if is_kernel else None

        return jax.tree.map(axes, kernels(params), params)

    return optax.chain(  # At a rate of -1 it gives the direction, which the schedule then scales.
        optax.clip_by_global_norm(1),
        optax.contrib.muon(
            -1, weight_decay=0.2, consistent_rms=0.3, muon_weight_dimension_numbers=matrices
        ),
    )


def make(config: FitConfig, facts: DatasetSpec) -> Fitter:
    settings, shape = cast(Settings, config.model), facts.shapes["frames"]
    warmup, window = settings.warmup, settings.warmup + settings.horizon
    kind = CellPredictor if settings.convolutional else FramePredictor
    network = kind(settings.width, shape, count_actions(facts), settings.classes)

    def init(key: Key) -> Tree:
        frames, row = jnp.zeros((1, 1, math.prod(shape))), jnp.zeros((1, 1), jnp.int32)
        layers = network.init(key, None, frames, row, row == 0, frames[0, 0])
        surveyed = ("background", "variance") if settings.convolutional else ("background",)
        return dict(layers) | {name: jnp.zeros(shape) for name in surveyed}

    def foresee(params: Tree, frames: jax.Array, actions: jax.Array, first: jax.Array) -> Tree:
        """The frames and any logits, each [N, K, ...]."""
        layers, background = {"params": params["params"]}, params["background"].ravel()
        (count, watched), actions = first.shape, actions.T
        seen = frames.reshape(count, watched, -1).swapaxes(0, 1).astype(jnp.float32)
        steps: list[Tree] = [
            network.apply(layers, None, seen, actions[:watched], first.T, background)
        ]
        for action in actions[watched:, None]:
            carry, frame, _ = steps[-1]
            steps.append(network.apply(layers, carry, frame[None], action, action < 0, background))
        return jax.tree.map(
            lambda *x: jnp.stack(x, 1).reshape(count, len(x), *shape, *x[0].shape[2:]),
            *(step[1:] for step in steps),
        )

    def attempt(params: Tree, batch: Batch) -> tuple[Tree, jax.Array, jax.Array]:
        """The predictions, the truth, and which of its pixels count: none past an episode's end."""
        frames, first = batch["frames"], batch["first"][:, :warmup]
        guess = foresee(params, frames[:, :warmup], batch["action"][:, :-1], first)
        counted = unbroken(batch, warmup - 1)[..., None, None, None]
        return guess, frames[:, warmup:].astype(jnp.float32), counted

    def hardest(params: Tree, batch: Batch) -> Batch:
        """Most clips repeat what is already known. The first few steps show which do not."""
        beginnings = {name: x[:, : warmup + TRIAL_STEPS] for name, x in batch.items()}
        (guess, _), truth, counted = attempt(jax.lax.stop_gradient(params), beginnings)
        errors = (_weighted_errors(params, (guess - truth) ** 2, truth) * counted).sum((1, 2, 3, 4))
        chosen = jnp.argsort(-errors)[: math.ceil(len(errors) / HARDEST_OF)]
        return {name: x[chosen] for name, x in batch.items()}

    def loss(params: Tree, batch: Batch, key: Key) -> tuple[Metrics, Tree]:
        if settings.convolutional:
            batch = hardest(params, batch)
        (guess, logits), truth, counted = attempt(params, batch)
        errors = (guess - truth) ** 2
        if settings.classes:
            errors = optax.softmax_cross_entropy(logits, as_class(truth, settings.classes))
        if settings.convolutional:
            errors = _weighted_errors(params, errors, truth)
        if settings.convolutional and not settings.classes:
            errors += _blurred_errors(params, guess - truth)
        return {"loss": mean(errors, counted)}, {}

    @jax.jit
    def measure(params: Tree, batch: Batch) -> Tree:
        (guess, _), truth, counted = attempt(params, batch)
        last, median = batch["frames"][:, warmup - 1, None], params["background"]
        # Most of a frame never changes, and would hide the errors where it does.
        counted &= (truth != last) | (truth != median)

        def errors(shown: jax.Array, prefix: str = "") -> Metrics:
            gap = shown - truth
            totals = {f"{prefix}loss": total(gap**2, counted)}
            for k in range(settings.horizon):
                totals[f"{prefix}after_{k + 1}/squared_error"] = total(
                    gap[:, k] ** 2, counted[:, k]
                )
                totals[f"{prefix}after_{k + 1}/error"] = total(abs(gap[:, k]), counted[:, k])
            return totals

        return errors(_as_bytes(guess)), errors(last) | errors(median, "median_frame/")

    def evaluate(params: Tree, examples: Examples, quick: bool) -> Scores:
        batches = examples.sweep(window, BATCH, QUICK_WINDOWS if quick else None)
        return Scores(*map(means, add_up(measure, params, batches)))

    def illustrate(params: Tree, examples: Examples) -> dict[str, np.ndarray]:
        """Each row of the film has the truth on its left. The prediction sees only the warm-up."""
        batch = next(examples.sweep(warmup + FILM_STEPS, BATCH, BATCH))
        (guess, _), _, counted = jax.jit(attempt)(params, batch)
        whole = np.argsort(-np.asarray(counted).sum((1, 2, 3, 4)), kind="stable")[:FILMS]
        truth = batch["frames"][whole]
        guess = np.concatenate([truth[:, :warmup], _as_bytes(guess[whole])], 1)
        grids = np.moveaxis(np.stack([truth, guess], 1), 2, 0)
        return {"prediction.gif": np.stack([tiled(grid) for grid in grids])}

    direction = muon() if settings.convolutional else optax.scale_by_adam(b2=0.99)
    supervisor = Supervisor(config, init, loss, direction)
    return Fitter(
        window=window,
        init=supervisor.init,
        survey=_survey,
        update=supervisor.update,
        evaluate=evaluate,
        open=lambda params: FrameModel(facts, params, foresee),
        illustrate=illustrate,
    )
