"""Recurrent memory over a torso's features."""

import flax.linen as nn
import jax
import jax.numpy as jnp

Carry = tuple[jax.Array, jax.Array]  # The cell and the output, each [B, features].


class Lstm(nn.Module):
    """An LSTM as wide as its input, optionally with layer norm (Ba et al. 2016)."""

    layer_norm: bool

    @nn.compact
    def __call__(
        self, carry: Carry | None, x: jax.Array, first: jax.Array
    ) -> tuple[Carry, jax.Array]:
        """Runs over [T, B] rows, and forgets everything at each `first`."""
        width = x.shape[-1]
        # The inputs' share of the gates needs no recurrence, so it is one large matmul.
        gates = nn.Dense(4 * width, kernel_init=nn.initializers.orthogonal(), name="input")(x)
        if self.layer_norm:
            gates = nn.LayerNorm(name="input_norm")(gates)
        if carry is None:
            carry = (jnp.zeros_like(x[0]), jnp.zeros_like(x[0]))
        unrolled = nn.scan(_Cell, variable_broadcast="params", split_rngs={"params": False})
        return unrolled(self.layer_norm, name="cell")(carry, gates, first)


class _Cell(nn.Module):
    layer_norm: bool

    @nn.compact
    def __call__(self, carry: Carry, gates: jax.Array, first: jax.Array) -> tuple[Carry, jax.Array]:
        def norm(x: jax.Array) -> jax.Array:
            return nn.LayerNorm()(x) if self.layer_norm else x

        cell, output = (jnp.where(first[:, None], 0, part) for part in carry)
        recurrent = nn.Dense(gates.shape[-1], False, kernel_init=nn.initializers.orthogonal())
        write, keep, candidate, show = jnp.split(gates + norm(recurrent(output)), 4, -1)
        cell = nn.sigmoid(keep + 1) * cell + nn.sigmoid(write) * nn.tanh(candidate)
        output = nn.sigmoid(show) * nn.tanh(norm(cell))
        return (cell, output), output
