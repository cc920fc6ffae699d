"""Matches between saved runs and built-in players, with progress and an optional video."""

import contextlib
import itertools
from pathlib import Path

import jax
import numpy as np

from jaxrl.envs import duel
from jaxrl.errors import InputError
from jaxrl.matches import Player, Result, built_in_player, play_rallies, trained_player
from jaxrl.runs.display import progress_bar
from jaxrl.runs.folder import RunFolder
from jaxrl.runs.policies import load_policies
from jaxrl.runs.screens import first_screen, video_file
from jaxrl.runs.signals import held_signals
from jaxrl.types import Tree

Results = dict[tuple[int, int], Result]  # By the two players' places in the list.


def load_player(name: str) -> Player:
    if name in duel.BUILT_IN:
        return built_in_player(name)
    folder = RunFolder(name)
    if not folder.holds_run():
        raise InputError(f"{name} is not a run's folder, nor one of {', '.join(duel.BUILT_IN)}")
    config = folder.config()
    if not isinstance(config.env, duel.Settings) or "env" in config._factories:
        game = folder.record().factories.get("env", config.env.id)
        raise InputError(f"{name} was trained on {game}, and a match is of {duel.ID}")
    [policy] = load_policies(folder, config, config.seeds[:1], "latest").values()
    return trained_player(policy, config.env)


def round_robin(names: list[str], rallies: int, eval_seed: int, video: Path | None) -> Results:
    """Each pair changes sides halfway. The video is of the first rally."""
    if len(names) < 2:
        raise InputError("a match needs at least two players")
    if video and len(names) > 2:
        raise InputError("--video records one match: name two players")
    players = [load_player(name) for name in names]
    pairs = list(itertools.combinations(range(len(players)), 2))
    results: Results = {}
    court, done, total = duel.courts(1), 0, rallies * len(pairs)
    recording = video_file(video, court.steps_per_second) if video else contextlib.nullcontext()
    with held_signals() as stop, recording as add_frame, progress_bar("playing", "rallies") as bar:

        def spectate(state: Tree, finished: np.ndarray) -> None:
            stop.check()
            bar.show(done + int(finished.sum()), total)
            if add_frame and not done and not finished[0]:
                add_frame(first_screen(court, jax.tree.map(lambda x: x[:1], state)))

        def play_half(half: int, left: int, right: int, count: int) -> Result:
            nonlocal done
            if not count:
                return Result()
            key = jax.random.fold_in(jax.random.key(eval_seed), half)
            result = play_rallies(players[left], players[right], count, key, spectate)
            done += count
            return result

        for first, second in pairs:
            before = play_half(0, first, second, rallies - rallies // 2)
            after = play_half(1, second, first, rallies // 2)
            results[first, second] = before.plus(after.reversed())
        bar.show(total, total)
    return results
