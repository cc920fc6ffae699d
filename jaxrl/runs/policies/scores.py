"""The episodes that `jaxrl eval --save` keeps in a run's folder, for reports."""

from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, FiniteFloat

from jaxrl.runs.folder import SCORES, RunFolder
from jaxrl.runs.storage.files import read_record, write_json

FORMAT = 1


class Scores(BaseModel):
    """evaluation.json."""

    format: Literal[1] = 1
    checkpoint: str  # As it was named.
    step: int
    rules: str = ""
    changes: dict[str, Any] = {}  # Of the environment's settings.
    actions: str
    greedy: bool
    eval_seed: int
    max_steps: int | None
    returns: dict[int, list[FiniteFloat]]  # By seed.
    run_state: dict[str, Any]  # The run's step and fingerprints, when it was scored.

    def episodes(self) -> np.ndarray:
        """Rows of seed, step and return."""
        rows = [(seed, self.step, x) for seed, returns in self.returns.items() for x in returns]
        return np.array(rows, float).reshape(-1, 3)


def _state(run: RunFolder) -> dict[str, Any]:
    summary = run.summary()
    weights = {seed: x.get("fingerprint") for seed, x in summary.get("seeds", {}).items()}
    return {"steps": summary.get("steps"), "fingerprints": weights}


def save_scores(run: RunFolder, result: dict[str, Any], **asked: Any) -> None:
    returns = {seed: played["returns"] for seed, played in result["seeds"].items()}
    scores = Scores(**result, **asked, returns=returns, run_state=_state(run))
    write_json(run.path / SCORES, scores.model_dump(mode="json"))


def saved_scores(run: RunFolder) -> Scores | None:
    """None if there are none, or if the run has trained since."""
    if not (run.path / SCORES).exists():
        return None
    scores = read_record(run.path / SCORES, Scores, FORMAT)
    return scores if scores.run_state == _state(run) else None
