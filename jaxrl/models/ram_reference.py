"""The two plain regressions on raw bytes that the RAM predictor is measured against."""

from typing import cast

import jax
import jax.numpy as jnp

from jaxrl.models.contract import Batch, Facts, FitConfig, Learner
from jaxrl.models.ram_scores import BYTES, Prediction, RamSettings, Scorer, weighted_loss
from jaxrl.models.supervised import Supervisor, count_actions
from jaxrl.models.world import RamModel
from jaxrl.networks.ram import Reference
from jaxrl.types import Key, Metrics, Tree


class Settings(RamSettings):
    anneal_learning_rate: bool = False
    deep: bool = False


def make(config: FitConfig, facts: Facts) -> Learner:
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
    return Learner(
        window=2,
        init=supervisor.init,
        survey=lambda params, examples: params,
        update=supervisor.update,
        examine=Scorer(predict, settings, facts.game).examine,
        open=lambda params: RamModel(facts, params, predict),
    )
