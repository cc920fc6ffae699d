"""Describing a picture of two shapes, a word at each step."""

from collections.abc import Collection
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.core.settings import EnvSettings
from jaxrl.core.types import DiscreteSpec, Env, Key, TimeStep, Tree
from jaxrl.envs.native.games import Game, batch_of

ID = "Captions"
SIZES = {"small": 3.0, "large": 5.0}
COLOURS = {
    "red": (255, 0, 0),
    "green": (0, 255, 0),
    "blue": (0, 0, 255),
    "yellow": (255, 255, 0),
    "purple": (255, 0, 255),
    "white": (255, 255, 255),
}
SHAPES, RELATIONS = ("square", "diamond", "cross", "ring"), ("beside", "above")
WORDS = (".", *SIZES, *COLOURS, *SHAPES, *RELATIONS)  # The first ends a caption.
SLOTS: tuple[Collection[str], ...] = (SIZES, COLOURS, SHAPES, RELATIONS, SIZES, COLOURS, SHAPES)
FIRST_WORDS = np.array([WORDS.index(next(iter(slot))) for slot in SLOTS])
SIDE, MOST_WORDS, LONGEST_GRAM = 24, 10, 4


class Settings(EnvSettings):
    held_out: bool = False
    """Play the scenes that are kept for evaluation."""

    def for_evaluation(self) -> Self:
        return self.model_copy(update={"held_out": True})


class Page(NamedTuple):
    picture: jax.Array
    truth: jax.Array  # Words, padded with 0, as the next is.
    written: jax.Array


def scenes(held_out: bool) -> np.ndarray:
    """Each row picks a word for each slot. A tenth are held out, with every word on both sides."""
    every = np.array(list(np.ndindex(*map(len, SLOTS))))
    return every[(every @ np.array([3, 1, 7, 9, 1, 3, 1]) % 10 == 0) == held_out]


def paint(scene: jax.Array, key: Key) -> jax.Array:
    picture, grid = jnp.zeros((SIDE, SIDE, 3)), np.indices((SIDE, SIDE))
    for (size, colour, shape), along, shift in zip(
        (scene[:3], scene[4:]), (6, 17), jax.random.randint(key, (2, 2), -1, 2), strict=True
    ):
        centre = jnp.where(scene[3], jnp.array([along, 12]), jnp.array([12, along])) + shift
        (y, x), radius = abs(grid - centre[:, None, None]), jnp.array([*SIZES.values()])[size]
        square = jnp.maximum(x, y) <= radius
        ring = abs(jnp.hypot(x, y) - radius + 0.5) < 0.8
        inside = jnp.stack([square, x + y <= radius, square & (x * y == 0), ring])[shape]
        picture = jnp.where(inside[..., None], jnp.array([*COLOURS.values()])[colour], picture)
    return picture.astype(jnp.uint8)


def overlap(written: jax.Array, truth: jax.Array) -> jax.Array:
    """The n-grams that the two share, over those of the longer, averaged over n from 1 to 4.

    As in BLEU (Papineni et al. 2002), an n-gram counts no more often than the truth has it.
    """
    same = (written[:, None] == jnp.stack([truth, written])[:, None]) & (written > 0)[:, None]
    longer, runs, shares = jnp.maximum((written > 0).sum(), (truth > 0).sum()), same, []
    for n in range(1, LONGEST_GRAM + 1):
        in_truth, said_before = runs[0].sum(1), jnp.tril(runs[1], -1).sum(1)
        shares.append((said_before < in_truth).sum() / (longer - n + 1))
        runs = runs[:, :-1, :-1] & same[:, n:, n:]
    return jnp.stack(shares).mean()


def write(page: Page, word: jax.Array, key: Key) -> tuple[Page, jax.Array, jax.Array]:
    """A word's reward is what it adds to the overlap, so a return is the caption's overlap."""
    written = page.written.at[(page.written > 0).sum()].set(word)
    gain = overlap(written, page.truth) - overlap(page.written, page.truth)
    return page._replace(written=written), gain, (word == 0) | (written[-1] > 0)


def make(settings: Settings) -> Env:
    def start(key: Key) -> Page:
        scene_key, key = jax.random.split(key)
        scene = jax.random.choice(scene_key, scenes(settings.held_out))
        truth = jnp.pad(FIRST_WORDS + scene, (0, MOST_WORDS - len(SLOTS)))
        return Page(paint(scene, key), truth, jnp.zeros_like(truth))

    def observe(page: Page) -> Tree:
        return {
            "picture": page.picture,
            "written": jax.nn.one_hot(page.written - 1, len(WORDS) - 1),
        }

    def draw(page: Page) -> np.ndarray:
        return np.asarray(page.picture).repeat(8, 0).repeat(8, 1)

    def advised(state: Tree, timestep: TimeStep) -> tuple[Tree, TimeStep]:
        place = jnp.minimum(state.time, MOST_WORDS - 1)
        advice = jax.vmap(jnp.take)(state.position.truth, place)
        return state, timestep._replace(info={"advice": advice})

    game = Game(DiscreteSpec(len(WORDS)), start, write, observe, MOST_WORDS, draw)
    env = batch_of(game, settings.num_envs)
    return env._replace(
        reset=lambda key: advised(*env.reset(key)),
        step=lambda state, words: advised(*env.step(state, words)),
        steps_per_second=2,
        action_names=WORDS,
    )
