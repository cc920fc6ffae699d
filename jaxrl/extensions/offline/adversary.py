"""A Wasserstein critic (Arjovsky et al. 2017), which scores real examples above generated ones."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax

from jaxrl.core.types import Key, Metrics, Scalar, Tree
from jaxrl.networks.layers import spectrally_normalized


class CriticState(NamedTuple):
    params: Tree
    optimizer: optax.OptState


class Critic(NamedTuple):
    """The penalty pulls its slope toward 0 (Thanh-Tung et al. 2019).

    One that pulls toward 1, as Gulrajani et al.'s does, never settles (Mescheder et al. 2018).
    """

    apply: Callable[[Tree, jax.Array], jax.Array]  # From [N, size] to [N].
    optimizer: optax.GradientTransformation
    penalty: Scalar
    spectral_norm: bool = False

    def start(self, params: Tree) -> CriticState:
        return CriticState(params, self.optimizer.init(params))

    def score(self, params: Tree, x: jax.Array) -> jax.Array:
        if self.spectral_norm:
            params = jax.tree.map(lambda w: spectrally_normalized(w) if w.ndim > 1 else w, params)
        return self.apply(params, x)

    def loss(
        self, params: Tree, real: jax.Array, fake: jax.Array, key: Key
    ) -> tuple[jax.Array, Metrics]:
        gap = self.score(params, real).mean() - self.score(params, fake).mean()
        between = real + jax.random.uniform(key, (len(real), 1)) * (fake - real)
        slope = jax.grad(lambda x: self.score(params, x).sum())(between)
        loss = self.penalty / 2 * (slope**2).sum(1).mean() - gap
        return loss, {"critic_loss": loss, "critic_gap": gap}

    def learn(
        self,
        state: CriticState,
        draw: Callable[[Key], tuple[jax.Array, jax.Array]],
        key: Key,
        steps: int,
    ) -> tuple[CriticState, Metrics]:
        """`draw` gives a batch of real examples, and one of generated."""

        def step(state: CriticState, key: Key) -> tuple[CriticState, Metrics]:
            draw_key, key = jax.random.split(key)
            grads, metrics = jax.grad(self.loss, has_aux=True)(state.params, *draw(draw_key), key)
            change, optimizer = self.optimizer.update(grads, state.optimizer)
            return CriticState(optax.apply_updates(state.params, change), optimizer), metrics

        state, metrics = jax.lax.scan(step, state, jax.random.split(key, steps))
        return state, jax.tree.map(jnp.mean, metrics)
