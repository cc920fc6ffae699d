"""A generator of pictures, trained against a Wasserstein critic."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
import optax
from numpy.typing import ArrayLike

from jaxrl.agents.common.optimizers import Optimizer
from jaxrl.core.errors import InputError
from jaxrl.core.types import Key, Metrics, Tree
from jaxrl.core.values import Fraction, NonNegative, OptionalName, Positive, Size
from jaxrl.extensions.offline.adversary import Critic, CriticState
from jaxrl.extensions.offline.models.contract import (
    Batch,
    DatasetSpec,
    Examples,
    FitConfig,
    Fitter,
    ModelSettings,
    Scores,
)
from jaxrl.extensions.offline.models.distances import (
    Features,
    frechet_distance,
    pretrained_features,
    sliced_distance,
)
from jaxrl.extensions.offline.models.pictures import gather, tiled
from jaxrl.extensions.offline.networks.dense import Dense
from jaxrl.extensions.offline.networks.gan import ConvCritic, ConvGenerator

NOISE, COMPARED, GRID = 64, 2_048, 6
SURVEYED_PIXELS = 2**26  # Enough pictures for a ball to have been everywhere.


class Settings(ModelSettings):
    learning_rate: Positive = 1e-3
    batch_size: Size = 32
    width: Size = 256
    """The width of the hidden layers."""
    filters: Size | None = 16
    """Of the convolutions nearest to the picture. With none, both networks are dense."""
    blobs: Size = 3
    """Small bright things that a convolutional generator can move as wholes."""
    critic_steps: Size = 1
    """Gradient steps of the critic for each of the generator."""
    penalty: NonNegative = 1.0
    """The weight of the critic's gradient penalty."""
    spectral_norm: bool = False
    """Divide each of the critic's matrices by its largest singular value."""
    average_decay: Fraction = 0.99
    """Samples come from an average of the weights, which keeps this share at each step."""
    features: OptionalName = None
    """An image network, such as timm/resnet18.a1_in1k, for the test's Fréchet distance."""

    chunk: ClassVar[int] = 50

    def needs(self, game: str) -> tuple[str, ...]:
        return ("frames",)

    def unused_keys(self) -> dict[str, str]:
        return {} if self.filters else {"model.blobs": "model.filters"}


class Params(NamedTuple):
    weights: Tree  # The average of the generator's.
    mean: jax.Array  # Of each pixel.
    spread: jax.Array  # It scales what the generator adds, so a pixel that never varies is exact.
    # Each pixel's lowest and highest level. A convolutional generator chooses between them.
    limits: jax.Array | None = None


class GANState(NamedTuple):
    params: Params
    generator: Tree
    optimizer: optax.OptState
    critic: CriticState


@dataclass(frozen=True)
class Generator:
    facts: DatasetSpec
    params: Tree
    _sample: Callable[[Tree, Key, int], jax.Array]

    def sample(self, key: Key, count: int = 1) -> jax.Array:
        return self._sample(self.params, key, count)

    def frechet_distance(self, pictures: ArrayLike, features: Features) -> float:
        """From these pictures to as many generated ones, in `features(uint8 [N, H, W, C])`."""
        real, shape = np.asarray(pictures), self.facts.shapes["frames"]
        if real.dtype != np.uint8 or real.shape[1:] != shape:
            wanted = ("N", *shape)
            raise InputError(f"pictures should be uint8 {wanted}, not {real.dtype} {real.shape}")
        made = np.asarray(self.sample(jax.random.key(0), len(real)))
        return frechet_distance(made, real, features)


def _networks(
    settings: Settings, shape: tuple[int, ...]
) -> tuple[Dense, Dense] | tuple[ConvGenerator, ConvCritic]:
    if settings.filters:
        sizes = shape, settings.width, settings.filters
        return ConvGenerator(*sizes, settings.blobs), ConvCritic(*sizes)
    hidden = (settings.width,) * 2
    return Dense((*hidden, math.prod(shape))), Dense((*hidden, 1))


def _as_levels(params: Params, outputs: jax.Array) -> jax.Array:
    """Outputs of 0 are the mean picture, or near it."""
    if params.limits is None:
        return params.mean + params.spread * outputs
    low, high = params.limits
    # A sigmoid makes small, sharp things on a flat background from smooth logits.
    floor = 0.01 * (high - low + 1)  # Or a blob would break up where it has seldom been.
    odds = (params.mean - low + floor) / (high - params.mean + floor)
    return low + (high - low) * jax.nn.sigmoid(jnp.log(odds) + outputs)


def make(config: FitConfig, facts: DatasetSpec) -> Fitter:
    settings, shape = cast(Settings, config.model), facts.shapes["frames"]
    pixels, adam = math.prod(shape), optax.scale_by_adam(0.5, 0.99)
    generator, scorer = _networks(settings, shape)
    generator_optimizer = Optimizer(adam, config.schedule())
    critic = Critic(
        lambda params, x: jnp.squeeze(cast(jax.Array, scorer.apply(params, x)), 1),
        optax.chain(adam, optax.scale(-settings.learning_rate)),
        settings.penalty,
        settings.spectral_norm,
    )

    def generate(params: Params, key: Key, count: int) -> jax.Array:
        noise = jax.random.normal(key, (count, NOISE))
        return _as_levels(params, cast(jax.Array, generator.apply(params.weights, noise)))

    def sample(params: Params, key: Key, count: int) -> jax.Array:
        levels = generate(params, key, count).clip(0, 255)
        return levels.round().astype(jnp.uint8).reshape(count, *shape)

    def as_judged(params: Params, pictures: jax.Array) -> jax.Array:
        return (pictures - params.mean) / params.spread.max().clip(1)

    def init(key: Key) -> GANState:
        key, critic_key = jax.random.split(key)
        weights = generator.init(key, jnp.zeros((1, NOISE)))
        judge = critic.start(scorer.init(critic_key, jnp.zeros((1, pixels))))
        limits = jnp.zeros((2, pixels)) if settings.filters else None
        params = Params(
            jax.tree.map(jnp.copy, weights), jnp.zeros(pixels), jnp.zeros(pixels), limits
        )
        return GANState(params, weights, generator_optimizer.init(weights), judge)

    def survey(params: Params, examples: Examples) -> Params:
        if settings.features:
            pretrained_features(settings.features)  # So that it fails before the fit, if at all.
        count = SURVEYED_PIXELS // pixels if settings.filters else COMPARED
        pictures = gather(examples, count).reshape(-1, pixels).astype(np.float32)
        limits = jnp.array([pictures.min(0), pictures.max(0)]) if settings.filters else None
        mean, spread = jnp.array(pictures.mean(0)), jnp.array(pictures.std(0))
        return Params(params.weights, mean, spread, limits)

    def update(
        state: GANState, batch: Batch, key: Key, step: jax.Array
    ) -> tuple[GANState, Metrics]:
        params, (critic_key, key) = state.params, jax.random.split(key)
        real = as_judged(params, batch["frames"].reshape(-1, pixels))

        def fake(weights: Tree, key: Key) -> jax.Array:
            return as_judged(params, generate(params._replace(weights=weights), key, len(real)))

        def draw(key: Key) -> tuple[jax.Array, jax.Array]:
            return real, fake(state.generator, key)

        def loss(weights: Tree) -> jax.Array:
            return -critic.score(judge.params, fake(weights, key)).mean()

        judge, metrics = critic.learn(state.critic, draw, critic_key, settings.critic_steps)
        metrics["loss"], grads = jax.value_and_grad(loss)(state.generator)
        weights, optimizer = generator_optimizer.step(state.generator, state.optimizer, grads, step)
        average = optax.incremental_update(weights, params.weights, 1 - settings.average_decay)
        return GANState(params._replace(weights=average), weights, optimizer, judge), metrics

    def evaluate(params: Tree, examples: Examples, quick: bool) -> Scores:
        real, key = gather(examples, COMPARED), jax.random.key(0)
        made = np.asarray(sample(params, key, len(real)))
        untrained = np.asarray(sample(params._replace(weights=init(key).generator), key, len(real)))
        mean = np.broadcast_to(np.uint8(params.mean.round()).reshape(shape), real.shape)
        model = {"loss": sliced_distance(made, real)}
        baseline = {"loss": sliced_distance(untrained, real)}
        baseline["mean_picture/loss"] = sliced_distance(mean, real)
        if settings.features and not quick:
            features = pretrained_features(settings.features)
            model["frechet_distance"] = frechet_distance(made, real, features)
            baseline["frechet_distance"] = frechet_distance(untrained, real, features)
        return Scores(model, baseline)

    def illustrate(params: Tree, examples: Examples) -> dict[str, np.ndarray]:
        made, real = sample(params, jax.random.key(0), GRID**2), gather(examples, GRID**2)
        grids = {"samples.png": np.asarray(made), "held_out.png": real}
        return {name: tiled(np.resize(x, (GRID, GRID, *shape))) for name, x in grids.items()}

    return Fitter(
        window=1,
        init=init,
        survey=survey,
        update=update,
        evaluate=evaluate,
        open=lambda params: Generator(facts, params, sample),
        illustrate=illustrate,
    )
