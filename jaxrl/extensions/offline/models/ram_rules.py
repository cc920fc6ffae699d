"""The classes among which the RAM predictor chooses: for each byte, the ways in which it changes.

A rule either adds a number to its byte, wrapping round, or sets it. A game uses few of the 512
that each byte could have, so the predictor needs a thirtieth of the outputs of one class a value.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

LIMIT = 20  # On the logits, so that their exponentials need no shifting.


class Rules(NamedTuple):
    byte: jax.Array
    adds: jax.Array
    number: jax.Array


def blank_rules(count: int) -> Rules:
    return Rules(jnp.zeros(count, jnp.int32), jnp.zeros(count, bool), jnp.zeros(count, jnp.uint8))


def choose_rules(counts: np.ndarray, count: int) -> Rules:
    """From how often each byte went from each value to each: the rules that explain the most."""
    found: list[tuple[float, int, int]] = []
    for byte, table in enumerate(counts):
        before, after = np.nonzero(table)
        # For each change, the two rules that explain it: 0 to 255 add, and 256 to 511 set.
        options, times = np.stack([(after - before) % 256, 256 + after]), table[before, after]
        own = []
        while len(times):
            gains = np.bincount(options.ravel(), np.tile(times, 2))
            best = int(gains.argmax())
            own.append((float(gains[best]), byte, best))
            unexplained = (options != best).all(0)
            options, times = options[:, unexplained], times[unexplained]
        found += [(np.inf, *own[0][1:]), *own[1:]]  # No byte goes without a rule.
    found = sorted(found, key=lambda rule: -rule[0])[:count]
    found += found[:1] * (count - len(found))
    _, byte, option = np.array(found).T
    return Rules(jnp.int32(byte), jnp.asarray(option < 256), jnp.uint8(option % 256))


class Outcomes:
    """Each rule's result for a batch of bytes, and its probability among its own byte's rules."""

    def __init__(self, rules: Rules, logits: jax.Array, before: jax.Array) -> None:
        self._byte, self._count = rules.byte, before.shape[-1]
        self._values = jnp.where(rules.adds, before[..., rules.byte], 0) + rules.number
        self._odds = jnp.exp(LIMIT * jnp.tanh(logits / LIMIT))
        self._totals = self._by_byte(self._odds)

    def _by_byte(self, x: jax.Array) -> jax.Array:
        return jnp.matmul(x, jax.nn.one_hot(self._byte, self._count), precision="highest")

    def probability(self, after: jax.Array) -> jax.Array:
        return self._by_byte(self._odds * (self._values == after[..., self._byte])) / self._totals

    def mean(self) -> jax.Array:
        return self._by_byte(self._odds * self._values) / self._totals

    def likeliest(self) -> jax.Array:
        # Positive floats are in the order of their bits, so the last eight can carry the value.
        bits = jax.lax.bitcast_convert_type(self._odds, jnp.uint32) >> 8 << 8 | self._values
        best = jax.ops.segment_max(jnp.moveaxis(bits, -1, 0), self._byte, self._count)
        return jnp.moveaxis(best, 0, -1).astype(jnp.uint8)
