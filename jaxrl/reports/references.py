"""Other people's scores. docs/reports.md credits each source."""

import csv
import re
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Annotated, Literal, NamedTuple

import numpy as np
from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError

from jaxrl.core.errors import InputError, unknown
from jaxrl.core.values import Count, Name
from jaxrl.envs import find_id
from jaxrl.envs.atari_rules import PROTOCOLS
from jaxrl.envs.host.pools import task_ids

PUBLISHED = Path(__file__).with_name("published.csv")

# Other names of the protocols, without their spaces and marks.
PROTOCOL_NAMES = (
    dict.fromkeys(["noop", "noops", "30noops", "noopstart", "noopstarts"], "classic")
    | dict.fromkeys(["stickyaction", "stickyactions", "machado", "machadoetal2018"], "sticky")
    | {"100k": "atari100k"}
)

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
            reader = csv.DictReader(file, skipinitialspace=True)
            names = (name.strip().lower().replace(" ", "_") for name in reader.fieldnames or ())
            reader.fieldnames = list(names)
            return list(reader)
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


def _rules(text: str) -> str:
    """As a run names them: a protocol, and then any changes to it."""
    words = str(text or "").lower().split()
    changes = [word for word in words if "=" in word]
    name = re.sub(r"[\W_]|protocol", "", "".join(word for word in words if word not in changes))
    return " ".join([PROTOCOL_NAMES.get(name, name), *changes]).strip()


class _Row(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False, str_strip_whitespace=True)
    agent: Name
    env: Annotated[Name, BeforeValidator(_game_id)]
    steps: Count
    protocol: Annotated[str, BeforeValidator(_rules)]
    scored_by: Annotated[ScoredBy, BeforeValidator(lambda text: str(text).strip().lower())]
    score: float


def read_references(paths: Iterable[Path]) -> References:
    """Rows that share their terms and agent are runs."""
    references: References = {}
    for path in paths:
        for row in _checked_rows(path):
            agents = references.setdefault(Terms(row.env, row.protocol, row.steps), {})
            reference = agents.setdefault(row.agent, Reference(row.scored_by, []))
            if reference.scored_by != row.scored_by:
                raise InputError(f"{path} mixes training and evaluation for {row.agent!r}")
            reference.scores.append(row.score)
    return references


def check_known(path: Path, played: Collection[Terms]) -> None:
    """A row that could match no run at all has a slip in it."""
    games = {terms.game for terms in played}
    protocols = {*PROTOCOLS, *(terms.rules.partition(" ")[0] for terms in played)}
    for number, row in enumerate(_checked_rows(path), start=1):
        try:
            if row.env not in games:
                find_id(row.env)
            protocol = row.protocol.partition(" ")[0]
            if row.env in task_ids("atari") and protocol not in protocols - {""}:
                raise unknown("protocol", row.protocol, PROTOCOLS)
        except InputError as error:
            raise InputError(f"{path}: row {number}: {error}") from None


def _checked_rows(path: Path) -> list[_Row]:
    rows = [row for row in _rows(path) if any(row.values())]
    if not rows or not _Row.model_fields.keys() <= rows[0].keys():
        header = ",".join(_Row.model_fields)
        raise InputError(f"{path} should have rows, separated by commas, under the header {header}")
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
