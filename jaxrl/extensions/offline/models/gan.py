"""A generator of pictures, trained against a Wasserstein critic."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
import optax

from jaxrl.agents.common.optimizers import Optimizer
from jaxrl.core.types import Key, Metrics, Tree
from jaxrl.core.values import Fraction, NonNegative, Positive, Size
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
from jaxrl.extensions.offline.models.pictures import tiled
from jaxrl.extensions.offline.networks.dense import Dense

NOISE, PROJECTIONS, COMPARED, GRID = 64, 256, 2_048, 6


class Settings(ModelSettings):
    learning_rate: Positive = 5e-4
    width: Size = 256
    """The width of the hidden layers."""
    critic_steps: Size = 3
    """Gradient steps of the critic for each of the generator."""
    penalty: NonNegative = 10.0
    """The weight of the critic's gradient penalty."""
    spectral_norm: bool = False
    """Divide each of the critic's matrices by its largest singular value."""
    average_decay: Fraction = 0.99
    """Samples come from an average of the weights, which keeps this share at each step."""

    chunk: ClassVar[int] = 50

    def needs(self, game: str) -> tuple[str, ...]:
        return ("frames",)


class Params(NamedTuple):
    weights: Tree  # The average of the generator's.
    mean: jax.Array  # Of each pixel.
    spread: jax.Array  # It scales what the generator adds, so a pixel that never varies is exact.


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


def sliced_distance(first: Any, second: Any) -> float:
    """The Wasserstein distance of two sets' shadows, averaged over fixed random lines."""
    lines = np.random.default_rng(0).standard_normal((first[0].size, PROJECTIONS), np.float32)
    lines /= np.linalg.norm(lines, axis=0)
    one, other = (np.sort(np.reshape(x, (len(x), -1)) @ lines, 0) for x in (first, second))
    return float(abs(one - other).mean())


def make(config: FitConfig, facts: DatasetSpec) -> Fitter:
    settings, shape = cast(Settings, config.model), facts.shapes["frames"]
    pixels, hidden, adam = math.prod(shape), (settings.width,) * 2, optax.scale_by_adam(0.5, 0.99)
    generator, scorer = Dense((*hidden, pixels)), Dense((*hidden, 1))
    generator_optimizer = Optimizer(adam, config.schedule())
    critic = Critic(
        lambda params, x: jnp.squeeze(cast(jax.Array, scorer.apply(params, x)), 1),
        optax.chain(adam, optax.scale(-settings.learning_rate)),
        settings.penalty,
        settings.spectral_norm,
    )

    def generate(params: Params, key: Key, count: int) -> jax.Array:
        noise = jax.random.normal(key, (count, NOISE))
        return params.mean + params.spread * cast(jax.Array, generator.apply(params.weights, noise))

    def sample(params: Params, key: Key, count: int) -> jax.Array:
        levels = generate(params, key, count).clip(0, 255)
        return levels.round().astype(jnp.uint8).reshape(count, *shape)

    def as_judged(params: Params, pictures: jax.Array) -> jax.Array:
        return (pictures - params.mean) / params.spread.max().clip(1)

    def init(key: Key) -> GANState:
        key, critic_key = jax.random.split(key)
        weights = generator.init(key, jnp.zeros(NOISE))
        judge = critic.start(scorer.init(critic_key, jnp.zeros(pixels)))
        params = Params(jax.tree.map(jnp.copy, weights), jnp.zeros(pixels), jnp.zeros(pixels))
        return GANState(params, weights, generator_optimizer.init(weights), judge)

    def survey(params: Params, examples: Examples) -> Params:
        pictures = gather(examples, COMPARED).reshape(-1, pixels).astype(np.float32)
        return params._replace(mean=jnp.array(pictures.mean(0)), spread=jnp.array(pictures.std(0)))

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

    def gather(examples: Examples, count: int) -> np.ndarray:
        return np.concatenate([x["frames"][x["valid"]] for x in examples.sweep(1, 256, count)])

    def evaluate(params: Tree, examples: Examples, quick: bool) -> Scores:
        real, key = gather(examples, COMPARED), jax.random.key(0)
        baselines = {
            "loss": params._replace(weights=init(key).generator),
            "mean_picture/loss": params._replace(spread=0 * params.spread),
        }

        def distance(params: Params) -> float:
            return sliced_distance(np.asarray(sample(params, key, len(real))), real)

        return Scores({"loss": distance(params)}, {k: distance(x) for k, x in baselines.items()})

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
