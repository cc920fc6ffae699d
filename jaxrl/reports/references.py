"""Other people's scores. docs/reports.md credits each source."""

import csv
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Literal, NamedTuple

import numpy as np
from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError

from jaxrl.core.errors import InputError
from jaxrl.core.values import Count, Name
from jaxrl.envs import find_id

PUBLISHED = Path(__file__).with_name("published.csv")

ScoredBy = Literal["training", "evaluation"]


class Terms(NamedTuple):
    """Scores compare only where these are equal."""

    game: str
    rules: str
    steps: int


class Reference(NamedTuple):
    scored_by: ScoredBy
    scores: list[float]  # Of each run, or only their mean.


References = dict[Terms, dict[str, Reference]]  # And then by agent.


def _rows(path: Path) -> list[dict[str, str]]:
    try:
        with path.open(newline="", encoding="utf-8-sig") as file:
            return list(csv.DictReader(file, skipinitialspace=True))
    except (OSError, UnicodeError, csv.Error) as error:
        raise InputError(f"cannot read {path} as a CSV file in UTF-8: {error}") from None


# DeepMind's scores for a random agent and a professional games tester.
BASELINES = {
    row["env"]: (float(row["random"]), float(row["human"]))
    for row in _rows(Path(__file__).with_name("baselines.csv"))
}
ATARI_100K = [row["env"] for row in _rows(PUBLISHED) if row["agent"] == "SPR"]
# Aitchison et al. 2023.
ATARI_5 = {
    "BattleZone-v5": 0.3820,
    "DoubleDunk-v5": 0.0679,
    "NameThisGame-v5": 0.3108,
    "Phoenix-v5": 0.1241,
    "Qbert-v5": 0.0805,
}


def human_normalized(game: str, scores: np.ndarray) -> np.ndarray:
    random, human = BASELINES[game]
    return (scores - random) / (human - random)


def _game_id(name: str) -> str:
    """A plug-in's game is known only by its exact name."""
    try:
        return find_id(str(name))
    except InputError:
        return name


class _Row(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False, str_strip_whitespace=True)
    agent: Name
    env: Annotated[Name, BeforeValidator(_game_id)]
    steps: Count
    protocol: str
    scored_by: ScoredBy
    score: float


def read_references(paths: Iterable[Path]) -> References:
    """Rows that share their terms and agent are runs. A later file's replace an earlier one's."""
    references: References = {}
    for path in paths:
        own: References = {}
        for row in _checked_rows(path):
            agents = own.setdefault(Terms(row.env, row.protocol, row.steps), {})
            reference = agents.setdefault(row.agent, Reference(row.scored_by, []))
            if reference.scored_by != row.scored_by:
                raise InputError(f"{path} mixes training and evaluation for {row.agent!r}")
            reference.scores.append(row.score)
        for terms, agents in own.items():
            references.setdefault(terms, {}).update(agents)
    return references


def _checked_rows(path: Path) -> list[_Row]:
    rows = [row for row in _rows(path) if any(row.values())]
    if not rows or not _Row.model_fields.keys() <= rows[0].keys():
        raise InputError(f"{path} should have rows under the header {','.join(_Row.model_fields)}")
    checked = []
    for number, row in enumerate(rows, start=1):
        if None in row:
            raise InputError(f"{path}: row {number} has more cells than the header")
        try:
            checked.append(_Row.model_validate(row))
        except ValidationError as errors:
            error = errors.errors()[0]
            raise InputError(f"{path}: row {number}: {error['loc'][0]}: {error['msg']}") from None
    return checked
