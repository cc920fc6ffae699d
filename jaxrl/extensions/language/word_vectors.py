"""Pretrained vectors of the missions' words, from a text file of GloVe or word2vec."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from jaxrl.core.errors import InputError
from jaxrl.extensions.language.minigrid import WORDS, number_of

Vectors = Mapping[str, Sequence[float]]


def read_glove(path: Path) -> Vectors:
    """Each line is a word and its numbers. A file may be 5 GB, so only needed lines are kept."""
    vectors: dict[str, list[float]] = {}
    width, wanted = 0, set(WORDS)
    try:
        with path.open(encoding="utf-8-sig") as file:
            for number, line in enumerate(file, start=1):
                if not (parts := line.split()):
                    continue
                if not width and len(parts) == 2 and all(map(str.isdecimal, parts)):
                    width = int(parts[1])  # The header of word2vec and fastText.
                    continue
                width = width or len(parts) - 1
                # A few of GloVe's own words have spaces, or are nothing but a rare kind of space.
                if not width or len(parts) < width + (not line[0].isspace()):
                    raise InputError(
                        f"{path}, line {number}: expected a word and {width or 'its'} numbers"
                    )
                if parts[0] in wanted and not _is_phrase(parts, width):
                    vectors.setdefault(
                        parts[0], _numbers(parts[1:], width, f"{path}, line {number}")
                    )
    except (OSError, UnicodeError) as error:
        raise InputError(f"network.word_vectors: cannot read {path}: {error}") from None
    if missing := [word for word in WORDS if word not in vectors]:
        raise InputError(f"{path} has no vector for {', '.join(missing)}")
    return vectors


def _is_phrase(parts: list[str], width: int) -> bool:
    return len(parts) > width + 1 and parts[1][0].isalpha()


def _numbers(texts: list[str], width: int, place: str) -> list[float]:
    try:
        values = np.array(texts, float)
    except ValueError as error:
        raise InputError(f"{place}: {error}") from None
    if len(values) != width or not np.isfinite(values).all():
        raise InputError(
            f"{place}: expected a word and {width} finite numbers, as on the first line"
        )
    return list(values.tolist())


def as_glove(vectors: Vectors) -> str:
    return "".join(f"{word} {' '.join(map(str, row))}\n" for word, row in vectors.items())


def as_table(vectors: Vectors) -> np.ndarray:
    """A row for each word's number, standardised. Padding and unknown words are 0."""
    rows = np.array([vectors[word] for word in WORDS], np.float32)
    rows -= rows.mean(0)
    return np.pad(rows / (rows.std() or 1), [(number_of(WORDS[0]), 0), (0, 0)])
