"""A model of an Atari game's RAM that learns from little play: a decision tree for each byte.

A game's code compares bytes and tests bits, and so does each node here. Given the same few hundred
collisions, a network learns each by heart and misses the next.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from sklearn.tree import DecisionTreeClassifier

from jaxrl.core.types import Key
from jaxrl.extensions.offline.models.ram_rules import choose_rules
from jaxrl.extensions.offline.models.ram_scores import BYTES

ACTIONS = 18
OUTPUTS = BYTES + 2  # The reward and the ending are two more bytes, which start at 0.
# A tree's inputs are the outputs as they were, the action, and the outputs as they become.
ZERO, NEW = BYTES, OUTPUTS + ACTIONS
DEPTH, LEAVES, OUTCOMES, MOST_TESTS = 18, 256, 8, 700
PASSES, NEW_WRONG, NEW_ANY, MOST_ROWS = 4, 400, 200, 4_000


class Trees(NamedTuple):
    """Each array leads with the tree. A leaf is its own child."""

    byte: jax.Array
    # For each node: it goes right if (inputs[first] & mask) - inputs[second] > threshold.
    nodes: jax.Array  # first, mask, second, threshold, left, right
    rules: jax.Array  # Equally likely outcomes of each leaf: 0 to 255 add, and 256 to 511 set.


def as_inputs(ram: jax.Array, action: jax.Array, after: jax.Array | None = None) -> jax.Array:
    before = jnp.pad(ram, [(0, 0)] * (ram.ndim - 1) + [(0, OUTPUTS - BYTES)])
    pressed = jax.nn.one_hot(action, ACTIONS, dtype=jnp.uint8)
    return jnp.concatenate([before, pressed, before if after is None else after], -1)


def find_leaf(nodes: jax.Array, inputs: jax.Array) -> jax.Array:
    def descend(_: int, node: jax.Array) -> jax.Array:
        first, mask, second, threshold, left, right = nodes[node]
        return jnp.where((inputs[first] & mask) - inputs[second] > threshold, right, left)

    return jax.lax.fori_loop(0, DEPTH, descend, 0)


find_leaves = jax.jit(jax.vmap(find_leaf, (None, 0)))


def step(
    trees: Trees, ram: jax.Array, action: jax.Array, key: Key
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """One game's next RAM, reward and ending. Each tree sees what the earlier ones chose."""

    def decide(inputs: jax.Array, row: tuple[Trees, jax.Array]) -> tuple[jax.Array, None]:
        tree, draw = row
        rule = tree.rules[find_leaf(tree.nodes, inputs), draw]
        value = jnp.where(rule < 256, inputs[tree.byte] + rule, rule).astype(jnp.uint8)
        return inputs.at[NEW + tree.byte].set(value), None

    draws = jax.random.randint(key, trees.byte.shape, 0, OUTCOMES)
    after = jax.lax.scan(decide, as_inputs(ram, action), (trees, draws))[0][NEW:]
    return after[:BYTES], after[BYTES].astype(jnp.int8), after[-1] > 0


def rules_followed(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """For each change of one byte, the commoner of the two rules that explain it."""
    counts = np.zeros((1, 256, 256), int)
    np.add.at(counts[0], (before, after), 1)
    _, adds, number = map(np.asarray, choose_rules(counts, 512))
    ranked, rank = number + 256 * ~adds, np.full(512, 512)
    np.minimum.at(rank, ranked, np.arange(512))
    return ranked[np.minimum(rank[after - before], rank[256 + after.astype(int)])]


def candidate_tests(inputs: np.ndarray) -> list[tuple[int, int, int]]:
    """Rows of (first, mask, second): each input that varies, each bit, and each difference."""
    varying = np.flatnonzero(np.ptp(inputs, 0)).tolist()
    flipping = np.bitwise_or.reduce(inputs ^ inputs[0])
    tests = [(a, 255, ZERO) for a in varying]
    tests += [(a, 1 << i, ZERO) for a in varying for i in range(8) if flipping[a] >> i & 1]
    numbers = [a for a in varying if len(np.unique(inputs[:, a])) > 8]
    return tests + [(a, 255, b) for a in numbers for b in numbers if a < b]


def grow(inputs: np.ndarray, rules: np.ndarray, tests: np.ndarray, seed: int) -> np.ndarray:
    first, mask, second = tests.T
    learner = DecisionTreeClassifier(
        criterion="entropy",
        max_depth=DEPTH,
        max_leaf_nodes=LEAVES,
        min_samples_leaf=2,
        max_features=min(len(tests), MOST_TESTS),
        random_state=seed,
    )
    tree = learner.fit((inputs[:, first] & mask) - inputs[:, second], rules).tree_
    own = np.arange(tree.node_count)
    children = [np.where(x < 0, own, x) for x in (tree.children_left, tree.children_right)]
    nodes = np.column_stack([tests[tree.feature.clip(0)], np.floor(tree.threshold), *children])
    return np.pad(nodes, [(0, 2 * LEAVES - len(nodes)), (0, 0)]).astype(np.int32)


def outcomes(leaves: np.ndarray, rules: np.ndarray) -> np.ndarray:
    """The rules that were followed in each leaf, as often as their counts squared.

    The games are nearly deterministic, so most of a leaf's variety is the tree's own error.
    """
    counts = np.bincount(512 * leaves + rules, minlength=2 * LEAVES * 512).reshape(-1, 1, 512)
    totals = (counts**2).cumsum(-1)
    quantiles = totals[..., -1:] * (np.arange(OUTCOMES)[:, None] + 0.5) / OUTCOMES
    return (totals < quantiles).sum(-1)


class Forest:
    """Most steps are easy, so each tree is grown on few rows: mostly those that it got wrong."""

    def __init__(self, seed: int) -> None:
        self._rng = np.random.default_rng(seed)
        self._rows = [np.zeros(0, int)] * OUTPUTS
        self._nodes = np.zeros((OUTPUTS, 2 * LEAVES, 6), np.int32)

    def fit(self, ram: np.ndarray, action: np.ndarray, after: np.ndarray) -> Trees:
        """Each call's rows must begin with those of the last. `after` has all the outputs."""
        inputs = np.asarray(as_inputs(*map(jnp.asarray, (ram, action, after))))
        changing = np.flatnonzero((inputs[:, :OUTPUTS] != after).any(0)).tolist()
        rules = {byte: rules_followed(inputs[:, byte], after[:, byte]) for byte in changing}
        # A rare event is decided once, by the steadiest byte that shows it, and the rest follow.
        order = sorted(rules, key=lambda byte: -np.bincount(rules[byte]).max())
        tests, tables = candidate_tests(inputs[:, :NEW]), []
        for index, byte in enumerate(order):
            news = [(NEW + x, 255, old) for x in order[:index] for old in (x, byte)]
            tables.append(self._refit(byte, inputs, np.array(tests + news), rules[byte]))
        return Trees(*map(jnp.int32, (np.array(order), self._nodes[order], np.array(tables))))

    def _refit(
        self, byte: int, inputs: np.ndarray, tests: np.ndarray, rules: np.ndarray
    ) -> np.ndarray:
        before, after, rng = inputs[:, byte], inputs[:, NEW + byte], self._rng
        for passes_left in range(PASSES, -1, -1):
            leaves = np.asarray(find_leaves(self._nodes[byte], inputs))
            table = outcomes(leaves, rules)
            drawn = table[leaves, rng.integers(OUTCOMES, size=len(leaves))]
            wrong = np.flatnonzero(after != ((drawn < 256) * before + drawn) % 256)
            if not passes_left or (passes_left < PASSES and not len(wrong)):
                break
            new = rng.permutation(wrong)[:NEW_WRONG], rng.integers(len(rules), size=NEW_ANY)
            rows = self._rows[byte] = np.concatenate([*new, self._rows[byte]])[:MOST_ROWS]
            self._nodes[byte] = grow(inputs[rows], rules[rows], tests, int(rng.integers(2**31)))
        return table
