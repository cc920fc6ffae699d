"""A probe of a game's state: an agent's torso, taught where the ball and the paddles are."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxrl.core import registry
from jaxrl.core.errors import InputError
from jaxrl.core.types import ArraySpec, Key, Metrics, Tree
from jaxrl.extensions.offline.models.contract import (
    Batch,
    DatasetSpec,
    Examples,
    FitConfig,
    Fitter,
    ModelSettings,
    Scores,
)
from jaxrl.extensions.offline.models.positions import PLACES, READERS
from jaxrl.extensions.offline.models.supervised import (
    Supervisor,
    add_up,
    mean,
    means,
    total,
    unbroken,
)
from jaxrl.extensions.offline.networks.probe import make_readout
from jaxrl.networks import apply_to_rows

BATCH, QUICK_ROWS, SURVEYED_ROWS = 128, 2_048, 8_192
PIXELS_PER_OUTPUT = 30


class Settings(ModelSettings):
    takes_torso: ClassVar[bool] = True

    def needs(self, game: str) -> tuple[str, ...]:
        return ("frames", READERS[game].array) if game in READERS else ("frames",)


@dataclass(frozen=True)
class Probe:
    facts: DatasetSpec
    params: Tree
    _locate: Callable[[Tree, jax.Array], jax.Array]

    def predict(self, obs: ArrayLike) -> dict[str, jax.Array]:
        obs, shape = jnp.asarray(obs), _observation(self.facts).shape
        if obs.dtype != jnp.uint8 or obs.shape[1:] != shape:
            raise InputError(f"obs should be uint8 {('N', *shape)}, not {obs.dtype} {obs.shape}")
        return dict(zip(PLACES, self._locate(self.params, obs).T, strict=True))


def _observation(facts: DatasetSpec) -> ArraySpec:
    return ArraySpec((*facts.shapes["frames"][:2], facts.stack), np.uint8)


def _errors(guess: jax.Array, places: jax.Array, visible: jax.Array) -> Metrics:
    """Totals of the distance to each of the three, and to all of them together."""
    gaps = guess - places
    ball = jnp.hypot(gaps[:, 0], gaps[:, 1])
    distances, visible = jnp.column_stack([ball, abs(gaps[:, 2:])]), visible[:, 1:]
    each = zip(("ball", *PLACES[2:]), distances.T, visible.T, strict=True)
    return {"loss": total(distances, visible)} | {f"error/{k}": total(x, v) for k, x, v in each}


def make(config: FitConfig, facts: DatasetSpec) -> Fitter:
    if facts.game not in READERS:
        raise InputError(f"a probe knows the state of {' and '.join(READERS)}, not {facts.game}")
    assert config.network
    reader, torso = READERS[facts.game], registry.factory(config, "network")
    network = make_readout(config.network, torso, _observation(facts), 4)

    def unpack(batch: Batch) -> tuple[jax.Array, jax.Array, jax.Array]:
        """The stack that an agent saw at a window's end, the places then, and which count."""
        places, visible = reader.read(batch[reader.array][:, -1])
        obs = jnp.moveaxis(batch["frames"][..., 0], 1, -1)
        return obs, places, visible & unbroken(batch).all(1)[:, None]

    def init(key: Key) -> Tree:
        return network.init(key) | {"usual": jnp.zeros(len(PLACES))}

    def survey(params: Tree, examples: Examples) -> Tree:
        observe, sums = jax.jit(network.observe), np.zeros((len(PLACES), 2))
        for batch in examples.sweep(facts.stack, BATCH, SURVEYED_ROWS):
            obs, places, counted = unpack(batch)
            params = observe(params, obs[None], counted.any(1)[None])
            sums += jax.vmap(total, 1)(places, counted)
        return params | {"usual": jnp.float32(sums[:, 0] / np.maximum(sums[:, 1], 1))}

    def locate(params: Tree, obs: jax.Array) -> jax.Array:
        return params["usual"] + PIXELS_PER_OUTPUT * apply_to_rows(network, params, obs)

    def loss(params: Tree, batch: Batch, key: Key) -> tuple[Metrics, Tree]:
        obs, places, counted = unpack(batch)
        return {"loss": mean(abs(locate(params, obs) - places), counted)}, {}

    @jax.jit
    def measure(params: Tree, batch: Batch) -> Tree:
        obs, *truth = unpack(batch)
        return _errors(locate(params, obs), *truth), _errors(params["usual"], *truth)

    def evaluate(params: Tree, examples: Examples, quick: bool) -> Scores:
        batches = examples.sweep(facts.stack, BATCH, QUICK_ROWS if quick else None)
        return Scores(*map(means, add_up(measure, params, batches)))

    supervisor = Supervisor(config, init, loss)
    return Fitter(
        window=facts.stack,
        init=supervisor.init,
        survey=survey,
        update=supervisor.update,
        evaluate=evaluate,
        open=lambda params: Probe(facts, params, locate),
    )
