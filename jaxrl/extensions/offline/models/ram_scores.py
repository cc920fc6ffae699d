"""How a predictor of RAM is scored, and so is the baseline that copies the last state."""

from collections.abc import Callable
from typing import Annotated, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from pydantic import AfterValidator

from jaxrl.core.types import Tree
from jaxrl.core.values import AS_LIST
from jaxrl.extensions.offline.models.contract import Batch, Examples, Figures, ModelSettings, Scores
from jaxrl.extensions.offline.models.positions import PONG, PONG_BYTES
from jaxrl.extensions.offline.models.supervised import add_up, means, total, unbroken

BYTES = 128
PONG_WEIGHTS = ("13:1", "14:1", "21:1", "51:2", "49:5", "54:5")
HORIZONS = (1, 10, 50)
BATCH, QUICK_ROWS, LONG_WINDOWS = 512, 16_384, 2_048
BINS_PER_PIXEL, BINS = 100, 36_200  # A median needs no more memory than this histogram.


def _read_weight(item: str) -> tuple[int, float]:
    byte, _, weight = item.partition(":")
    try:
        if 0 <= int(byte) < BYTES and 0 <= float(weight) < np.inf:
            return int(byte), float(weight)
    except ValueError:
        pass
    raise ValueError(f"{item!r} should be BYTE:WEIGHT, such as 49:5, with a byte below {BYTES}")


def _checked(items: tuple[str, ...]) -> tuple[str, ...]:
    if len(dict(map(_read_weight, items))) < len(items):
        raise ValueError("a byte is repeated")
    return items


class RamSettings(ModelSettings):
    weights: Annotated[tuple[str, ...], AS_LIST, AfterValidator(_checked)] | None = None
    """The loss's weights by byte, such as 49:5,54:5, in place of the game's own."""

    def needs(self, game: str) -> tuple[str, ...]:
        return "ram", "action", "reward", "discount"

    def byte_weights(self, game: str) -> np.ndarray:
        usual = PONG_WEIGHTS if game == PONG else ()
        given = dict(map(_read_weight, usual if self.weights is None else self.weights))
        return np.array([given.get(byte, 0) for byte in range(BYTES)], np.float32)


class Prediction(NamedTuple):
    ram: jax.Array  # The likeliest bytes, which can be fed back.
    mean: jax.Array  # The expected ones, as floats, which have the least squared error.
    reward: jax.Array | None = None
    ended: jax.Array | None = None


Predict = Callable[[Tree, jax.Array, jax.Array], Prediction]  # (params, ram, action)


def weighted_loss(error: jax.Array, weights: np.ndarray) -> jax.Array:
    return (error**2).mean(-1) + ((weights * error) ** 2).mean(-1)


def _copy(params: Tree, ram: jax.Array, action: jax.Array) -> Prediction:
    return Prediction(ram, ram.astype(jnp.float32))


class Scorer:
    def __init__(self, predict: Predict, settings: RamSettings, game: str) -> None:
        self._weights, self._is_pong = settings.byte_weights(game), game == PONG
        names = {byte: f"byte_{byte}" for byte in np.flatnonzero(self._weights).tolist()}
        self._names = names | {byte: name for name, byte in PONG_BYTES.items() if self._is_pong}
        self._one_step, self._many_steps = (
            jax.jit(lambda *given, f=f: [f(p, *given) for p in (predict, _copy)])
            for f in (self._measure_one_step, self._measure_many_steps)
        )

    def evaluate(self, params: Tree, examples: Examples, quick: bool) -> Scores:
        sums = add_up(
            self._one_step, params, examples.sweep(2, BATCH, QUICK_ROWS if quick else None)
        )
        figures = [_figures(totals) for totals in sums]
        if not quick:
            windows = examples.sweep(max(HORIZONS) + 1, BATCH, LONG_WINDOWS)
            for own, totals in zip(figures, add_up(self._many_steps, params, windows), strict=True):
                own |= means(totals)
        return Scores(*figures)

    def _measure_one_step(self, predict: Predict, params: Tree, batch: Batch) -> Tree:
        ram, action, truth = batch["ram"][:, 0], batch["action"][:, 0], batch["ram"][:, 1]
        counted, guess = unbroken(batch)[:, 0], predict(params, ram, action)
        error = guess.mean - truth
        order = jax.random.choice(
            jax.random.key(0), len(ram), (len(ram),), p=counted / counted.sum()
        )
        shuffled = predict(params, ram, action[order]).mean - truth
        rows = {"loss": weighted_loss(error, self._weights), "exact": (guess.ram == truth).all(-1)}
        for byte, name in self._names.items():
            rows[f"error/{name}"] = abs(error[:, byte])
            rows[f"error_with_shuffled_actions/{name}"] = abs(shuffled[:, byte])
        totals = {name: total(x, counted) for name, x in rows.items()}
        if guess.reward is not None:
            reward, ended = batch["reward"][:, 1], batch["discount"][:, 1] == 0
            for name, said, true in [
                ("rewards", guess.reward, reward),
                ("endings", guess.ended, ended),
            ]:
                totals[f"{name}_found"] = total(said == true, counted & (true != 0))
                totals[f"{name}_invented"] = total(said != 0, counted & (true == 0))
        if self._is_pong:
            miss = jnp.hypot(error[:, PONG_BYTES["ball_x"]], error[:, PONG_BYTES["ball_y"]])
            bins = jnp.round(miss * BINS_PER_PIXEL).astype(jnp.int32).clip(0, BINS - 1)
            totals["ball_misses"] = jnp.bincount(bins, counted.astype(jnp.int32), length=BINS)
        return totals

    def _measure_many_steps(self, predict: Predict, params: Tree, batch: Batch) -> Tree:
        def step(ram: jax.Array, action: jax.Array) -> tuple[jax.Array, jax.Array]:
            return predict(params, ram, action)[:2]

        guesses = jax.lax.scan(step, batch["ram"][:, 0], batch["action"].T[:-1])[1]
        totals = {}
        for k in HORIZONS:
            error, counted = guesses[k - 1] - batch["ram"][:, k], unbroken(batch)[:, k - 1]
            totals[f"after_{k}/loss"] = total(weighted_loss(error, self._weights), counted)
            for byte, name in self._names.items():
                totals[f"after_{k}/{name}"] = total(abs(error[:, byte]), counted)
        return totals


def _figures(totals: dict[str, np.ndarray]) -> Figures:
    misses, figures = totals.pop("ball_misses", None), means(totals)
    if misses is not None:
        median = np.searchsorted(misses.cumsum(), misses.sum() / 2)
        figures["ball_median_error"] = float(median / BINS_PER_PIXEL)
    return figures
