"""Other people's Atari scores.

baselines.csv has DeepMind's scores for a random agent and a professional games tester, as dqn_zoo
lists them. published.csv has those in CleanRL's and RL Zoo's own documentation.
"""

import csv
from pathlib import Path

import numpy as np


def _table(name: str) -> list[dict[str, str]]:
    return list(csv.DictReader(Path(__file__).with_name(name).read_text("utf-8").splitlines()))


BASELINES = {
    row["env"]: (float(row["random"]), float(row["human"])) for row in _table("baselines.csv")
}
PUBLISHED = _table("published.csv")
PUBLISHED_PROTOCOL, PUBLISHED_STEPS = "classic", 10_000_000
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


def published(game: str) -> dict[str, float]:
    return {row["source"]: float(row[game]) for row in PUBLISHED if row.get(game)}
