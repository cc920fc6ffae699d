"""The RAM predictor: from the bytes as bits and as numbers, to the rule by which each changes."""

from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
import optax

from jaxrl.core.moments import empty_moments, merge, moments
from jaxrl.core.types import Key, Metrics, Tree
from jaxrl.core.values import NonNegative, Size, Unrolled
from jaxrl.extensions.offline.models.contract import Batch, DatasetSpec, Examples, FitConfig, Fitter
from jaxrl.extensions.offline.models.ram_rules import Outcomes, blank_rules, choose_rules
from jaxrl.extensions.offline.models.ram_scores import (
    BYTES,
    Prediction,
    RamSettings,
    Scorer,
    weighted_loss,
)
from jaxrl.extensions.offline.models.supervised import Supervisor, count_actions
from jaxrl.extensions.offline.models.world import STARTS, RamModel
from jaxrl.extensions.offline.networks.ram import Residual

RULES = 1024
HEADS = 2  # The reward and the ending are predicted as two more bytes, which start at 0.
SURVEYED_ROWS = 500_000


class Settings(RamSettings):
    batch_size: Size = 256
    width: Size = 256
    """The width of the hidden layers."""
    blocks: Unrolled = 3
    """Residual blocks."""
    weight_decay: NonNegative = 0.1
    """AdamW's decay."""


def _features(ram: jax.Array) -> jax.Array:
    return jnp.concatenate([jnp.unpackbits(ram, -1), ram], -1).astype(jnp.float32)


def _with_heads(ram: Any) -> jax.Array:
    return jnp.pad(ram, [(0, 0)] * (ram.ndim - 1) + [(0, HEADS)])


def _target(batch: Batch) -> jax.Array:
    heads = jnp.stack([batch["reward"][:, 1] % 256, batch["discount"][:, 1] == 0], -1)
    return jnp.concatenate([batch["ram"][:, 1], heads.astype(jnp.uint8)], -1)


def _survey(params: Tree, examples: Examples) -> Tree:
    """Finds the inputs' statistics, the rules, and some states in which episodes begin."""
    counts, seen = np.zeros((BYTES + HEADS, 256, 256), np.int32), params["seen"]
    for batch in examples.sweep(2, 4096, SURVEYED_ROWS):
        ram, valid = batch["ram"][:, 0], batch["valid"][:, 0]
        seen = merge(seen, moments(_features(ram), valid))
        before, after = (np.asarray(x)[valid] for x in (_with_heads(ram), _target(batch)))
        np.add.at(counts, (np.arange(BYTES + HEADS), before, after), 1)
    starts: list[np.ndarray] = []
    for batch in examples.sweep(1, 4096):
        starts += list(batch["ram"][batch["first"]])
        if len(starts) >= STARTS:
            break
    found = {"rules": choose_rules(counts, RULES), "starts": np.resize(starts, (STARTS, BYTES))}
    return params | found | {"seen": seen}


def make(config: FitConfig, facts: DatasetSpec) -> Fitter:
    settings, actions = cast(Settings, config.model), count_actions(facts)
    network = Residual(settings.width, settings.blocks, RULES)
    weights = settings.byte_weights(facts.game)

    def init(key: Key) -> Tree:
        return dict(network.init(key, jnp.zeros(9 * BYTES + actions))) | {
            "seen": empty_moments((9 * BYTES,)),
            "rules": blank_rules(RULES),
            "starts": jnp.zeros((STARTS, BYTES), jnp.uint8),
        }

    def outcomes(params: Tree, ram: jax.Array, action: jax.Array) -> Outcomes:
        _, mean, variance = params["seen"]
        inputs = (_features(ram) - mean) * jax.lax.rsqrt(variance + 0.1)
        inputs = jnp.concatenate([inputs, 3 * jax.nn.one_hot(action, actions)], -1)
        logits = cast(jax.Array, network.apply({"params": params["params"]}, inputs))
        return Outcomes(params["rules"], logits, _with_heads(ram))

    def loss(params: Tree, batch: Batch, key: Key) -> tuple[Metrics, Tree]:
        guess = outcomes(params, batch["ram"][:, 0], batch["action"][:, 0])
        # A change that no rule explains has probability 0, and no gradient.
        surprise = -jnp.log(guess.probability(_target(batch)) + 1e-12)
        error = guess.mean()[:, :BYTES] - batch["ram"][:, 1]
        squares = weighted_loss(error, weights).mean()
        return {"loss": surprise.sum(-1).mean(), "weighted_loss": squares}, {}

    def predict(params: Tree, ram: jax.Array, action: jax.Array) -> Prediction:
        guess = outcomes(params, ram, action)
        after = guess.likeliest()
        reward = after[..., BYTES].astype(jnp.int8).astype(jnp.float32)
        return Prediction(after[..., :BYTES], guess.mean()[..., :BYTES], reward, after[..., -1] > 0)

    decay = optax.add_decayed_weights(
        settings.weight_decay, lambda layers: jax.tree.map(lambda x: x.ndim > 1, layers)
    )
    adam = optax.scale_by_adam(b2=0.99)
    supervisor = Supervisor(config, init, loss, optax.clip_by_global_norm(5), adam, decay)
    return Fitter(
        window=2,
        init=supervisor.init,
        survey=_survey,
        update=supervisor.update,
        evaluate=Scorer(predict, settings, facts.game).evaluate,
        open=lambda params: RamModel(facts, params, predict),
    )
