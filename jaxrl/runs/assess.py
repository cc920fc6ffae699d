"""Evaluates a run's saved policies, with progress and an optional video."""

import contextlib
from pathlib import Path
from statistics import fmean
from typing import Any

import jax
import numpy as np

from jaxrl.core.types import Tree
from jaxrl.runs.logs.screens import enlarged, first_screen, video_file
from jaxrl.runs.process.display import progress_bar
from jaxrl.runs.process.signals import held_signals
from jaxrl.training.evaluation import Evaluator
from jaxrl.training.policy import Policy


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
            played = evaluator.play(policy, jax.random.key(eval_seed), spectate)
            returns = [episode.score for episode in played]
            seeds[str(seed)] = {"returns": returns, "mean_return": fmean(returns)}
        bar.show(len(policies) * episodes, len(policies) * episodes)
    actions = "greedy" if greedy else first.agent.evaluation
    rules = {"rules": env.game.rules} if env.game and env.game.rules else {}
    return rules | {"step": first.step, "actions": actions, "seeds": seeds}
