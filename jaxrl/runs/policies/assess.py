"""What `jaxrl eval` does: plays stored policies, with progress and an optional video."""

import contextlib
from collections.abc import Mapping
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxrl.config import override
from jaxrl.core.types import Tree
from jaxrl.runs.folder import RunFolder
from jaxrl.runs.logs.screens import enlarged, first_screen, video_file
from jaxrl.runs.policies.loading import load_policies, under_other_rules
from jaxrl.runs.policies.policy import Policy
from jaxrl.runs.policies.saved import SavedPolicy
from jaxrl.runs.policies.scores import save_scores
from jaxrl.runs.process.display import progress_bar
from jaxrl.runs.process.signals import held_signals
from jaxrl.runs.storage.locks import locked
from jaxrl.training.evaluation import Evaluator


class Assessment(NamedTuple):
    """The command's options."""

    changes: Mapping[str, str]
    episodes: int
    seeds: str | None
    eval_seed: int
    checkpoint: str
    greedy: bool
    max_steps: int | None
    video: Path | None
    scale: int

    def of(self, source: RunFolder | SavedPolicy) -> dict[str, Any]:
        config = source.config()
        config = under_other_rules(config, self.changes) if self.changes else config
        config = config.replace({"eval_max_steps": self.max_steps or config.eval_max_steps})
        seeds = (
            config.seeds if self.seeds is None else override(config, {"seeds": self.seeds}).seeds
        )
        policies = load_policies(source, config, seeds, self.checkpoint)
        result = assess(
            policies, self.episodes, self.eval_seed, self.greedy, self.video, self.scale
        )
        changes = {key: config.flat()[key] for key in self.changes}
        return result | ({"changes": changes} if changes else {})

    def saved_in(self, run: RunFolder) -> dict[str, Any]:
        with locked(run.path):  # So that it cannot train on meanwhile.
            result, limit = self.of(run), self.max_steps or run.config().eval_max_steps
            asked = {name: getattr(self, name) for name in ("checkpoint", "greedy", "eval_seed")}
            save_scores(run, result, max_steps=limit, **asked)
        return result


def assess(
    policies: dict[int, Policy],
    episodes: int,
    eval_seed: int,
    greedy: bool,
    video: Path | None,
    scale: int = 1,
) -> dict[str, Any]:
    """Every seed plays from the same starts. The video is the first episode of the first."""
    first = next(iter(policies.values()))
    evaluator = Evaluator(first.config, first.agent, episodes, greedy, shown=bool(video))
    env = evaluator.env
    seeds: dict[str, Any] = {}
    recording = video_file(video, env.steps_per_second) if video else contextlib.nullcontext()
    with held_signals() as stop, recording as add_frame, progress_bar("playing", "episodes") as bar:

        def spectate(state: Tree, finished: np.ndarray) -> None:
            stop.check()
            bar.show(len(seeds) * episodes + int(finished.sum()), len(policies) * episodes)
            if add_frame and not seeds and not finished[0]:
                add_frame(enlarged(first_screen(env, state), scale))

        for seed, policy in policies.items():
            played = evaluator.play(policy.weights, jax.random.key(eval_seed), spectate)
            returns = [episode.score for episode in played]
            seeds[str(seed)] = {"returns": returns, "mean_return": fmean(returns)}
        bar.show(len(policies) * episodes, len(policies) * episodes)
    actions = "greedy" if greedy else first.agent.evaluation
    rules = {"rules": env.game.rules} if env.game and env.game.rules else {}
    return rules | {"step": first.step, "actions": actions, "seeds": seeds}
