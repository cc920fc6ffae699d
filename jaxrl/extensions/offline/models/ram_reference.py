"""The two plain regressions on raw bytes that the RAM predictor is measured against."""

from typing import cast

import jax
import jax.numpy as jnp

from jaxrl.core.types import Key, Metrics, Tree
from jaxrl.extensions.offline.models.contract import Batch, DatasetSpec, FitConfig, Fitter
from jaxrl.extensions.offline.models.ram_scores import (
    BYTES,
    Prediction,
    RamSettings,
    Scorer,
    weighted_loss,
)
from jaxrl.extensions.offline.models.supervised import Supervisor, count_actions
from jaxrl.extensions.offline.models.world import RamModel
from jaxrl.extensions.offline.networks.ram import Reference


class Settings(RamSettings):
    anneal_learning_rate: bool = False
    deep: bool = False
    """More layers, with batch norm and dropout."""


def make(config: FitConfig, facts: DatasetSpec) -> Fitter:
    settings = cast(Settings, config.model)
    network, weights = Reference(settings.deep), settings.byte_weights(facts.game)
    count_actions(facts)

    def init(key: Key) -> Tree:
        return dict(network.init(key, jnp.zeros((1, BYTES)), jnp.zeros(1), False))

    def loss(params: Tree, batch: Batch, key: Key) -> tuple[Metrics, Tree]:
        ram, action = batch["ram"], batch["action"][:, 0]
        guess, statistics = network.apply(
            params, ram[:, 0], action, True, rngs={"dropout": key}, mutable="batch_stats"
        )
        return {"loss": weighted_loss(guess - ram[:, 1], weights).mean()}, dict(statistics)

    def predict(params: Tree, ram: jax.Array, action: jax.Array) -> Prediction:
        guess = cast(jax.Array, network.apply(params, ram, action, False))
        return Prediction(guess.round().clip(0, 255).astype(jnp.uint8), guess)

    supervisor = Supervisor(config, init, loss)
    return Fitter(
        window=2,
        init=supervisor.init,
        survey=lambda params, examples: params,
        update=supervisor.update,
        evaluate=Scorer(predict, settings, facts.game).evaluate,
        open=lambda params: RamModel(facts, params, predict),
    )
