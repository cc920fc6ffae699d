"""A torso that reads an instruction, and attention over its words."""

from collections.abc import Callable
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.core.errors import InputError
from jaxrl.core.settings import NetworkSettings
from jaxrl.core.types import Tree
from jaxrl.core.values import OptionalName
from jaxrl.extensions.language.minigrid import CELL_WORDS, number_of
from jaxrl.extensions.language.word_vectors import as_table, read_glove
from jaxrl.networks.conv import orthogonal
from jaxrl.networks.layers import Embed
from jaxrl.networks.memory import Lstm
from jaxrl.runs.storage.files import local_path

VOCABULARY = 128
WORD_WIDTH, CELL_WIDTH, MATCHES, FEATURES = 16, 32, 8, 128


class Settings(NetworkSettings):
    word_vectors: OptionalName = None
    """A file in GloVe's text format, for the words of instructions and the names of objects."""
    train_word_vectors: bool = False
    """Whether those vectors learn too."""

    def unused_keys(self) -> dict[str, str]:
        return {} if self.word_vectors else {"network.train_word_vectors": "network.word_vectors"}

    def outside_keys(self) -> dict[str, Any]:
        return super().outside_keys() | {"network.word_vectors": self.word_vectors and "saved"}


class Reading(NamedTuple):
    """Features, with the words that whatever follows the torso may look back at."""

    features: jax.Array
    words: jax.Array
    present: jax.Array

    def attend(self, query: jax.Array, name: str) -> jax.Array:
        return Attention(name=name)(query, self.words, self.present)


class Attention(nn.Module):
    """A weighted mean of the words that are present (Bahdanau et al. 2015)."""

    @nn.compact
    def __call__(self, query: jax.Array, words: jax.Array, present: jax.Array) -> jax.Array:
        width = words.shape[-1]
        scores = (words * nn.Dense(width)(query)[..., None, :]).sum(-1) / width**0.5
        shares = jnp.where(present, nn.softmax(jnp.where(present, scores, -1e9)), 0)
        return (shares[..., None] * words).sum(-2)


class Reader(nn.Module):
    """The instruction gates what is seen in each cell (Chaplot et al. 2018). Word 0 is padding."""

    pretrained: Callable[[], np.ndarray] | None = None  # Gives a row for each word.
    train_pretrained: bool = False

    @nn.compact
    def __call__(self, obs: Tree) -> Reading:
        if not isinstance(obs, dict) or not {"words", "cells"} <= obs.keys():
            raise InputError("network.torso: 'reader' needs observations of 'words' and 'cells'")
        present = obs["words"] > 0
        embedded, seen = self._embed(obs["words"].T, obs["cells"])
        words = self._read(embedded, present.T).swapaxes(0, 1)
        gist = nn.LayerNorm()(words.sum(1) / jnp.maximum(present.sum(1, keepdims=True), 1))
        cells = nn.Dense(CELL_WIDTH, kernel_init=nn.initializers.normal(1.0))(seen)
        gated = cells * (1 + nn.Dense(CELL_WIDTH)(gist))[:, None, None]
        matches = nn.relu(nn.Dense(MATCHES)(gated))
        rest = [x for name, x in sorted(obs.items()) if name not in ("words", "cells")]
        x = jnp.concatenate([x.reshape(len(x), -1) for x in [matches, *rest]], -1)
        x = nn.relu(nn.LayerNorm()(nn.Dense(FEATURES, kernel_init=orthogonal)(x)))
        return Reading(x, words, present)

    def _embed(self, words: jax.Array, cells: jax.Array) -> tuple[jax.Array, jax.Array]:
        """With pretrained vectors, a cell is the sum of its names, in the space of the words."""
        if self.pretrained is None:
            embed = Embed(VOCABULARY, WORD_WIDTH, embedding_init=nn.initializers.normal(1.0))
            return embed(words), cells
        if cells.shape[-1] != len(CELL_WORDS):
            raise InputError("network.word_vectors is for the words and cells of MiniGrid")
        table = jnp.asarray(self.pretrained())
        if self.train_pretrained:
            table = self.param("word_vectors", lambda key: table)
        table = nn.Dense(CELL_WIDTH, use_bias=False, name="word_projection")(table)
        names = jax.nn.one_hot(np.array([number_of(x) for x in CELL_WORDS]), len(table)) @ table
        return jax.nn.one_hot(words, len(table)) @ table, cells @ names / CELL_WIDTH**0.5

    def _read(self, x: jax.Array, present: jax.Array) -> jax.Array:
        """Over [words, N]. Going backward, the memory is cleared until the padding is past."""
        after_padding = jnp.pad(~present[1:], [(0, 1), (0, 0)])
        forward = Lstm(False)(None, x, jnp.zeros_like(present))[1]
        backward = Lstm(False)(None, x[::-1], after_padding[::-1])[1][::-1]
        return jnp.where(present[..., None], jnp.concatenate([forward, backward], -1), 0)


def make(settings: Settings, table: np.ndarray | None = None) -> nn.Module:
    if settings.normalize_observations:
        raise InputError("network.normalize_observations would garble the words of 'reader'")
    if not settings.word_vectors:
        return Reader()
    if table is None:  # Outside a run, which would have read it once.
        table = as_table(read_glove(local_path(settings.word_vectors)))
    return Reader(lambda: table, settings.train_word_vectors)
