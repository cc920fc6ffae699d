"""Matches between saved runs and built-in players, with progress and an optional video."""

import contextlib
import itertools
from pathlib import Path

import jax
import numpy as np

from jaxrl.core.errors import InputError
from jaxrl.core.types import Tree
from jaxrl.extensions.selfplay import duel
from jaxrl.extensions.selfplay.matches import Match, Result
from jaxrl.extensions.selfplay.players import load_player
from jaxrl.runs.logs.screens import first_screen, video_file
from jaxrl.runs.process.display import progress_bar
from jaxrl.runs.process.signals import held_signals

Results = dict[tuple[int, int], Result]  # By the two players' places in the list.


def round_robin(names: list[str], rallies: int, eval_seed: int, video: Path | None) -> Results:
    """Each pair changes sides halfway. The video is of the first rally."""
    if len(names) < 2:
        raise InputError("a match needs at least two players")
    if video and len(names) > 2:
        raise InputError("--video records one match: name two players")
    players = [load_player(name) for name in names]
    pairs = list(itertools.combinations(range(len(players)), 2))
    results: Results = {}
    court, total = duel.courts(1), rallies * len(pairs)
    recording = video_file(video, court.steps_per_second) if video else contextlib.nullcontext()
    with held_signals() as stop, recording as add_frame, progress_bar("playing", "rallies") as bar:

        def spectate(state: Tree, finished: np.ndarray) -> None:
            stop.check()
            bar.show(len(results) * rallies + int(finished.sum()), total)
            if add_frame and not finished[0]:
                add_frame(first_screen(court, jax.tree.map(lambda x: x[:1], state)))

        for first, second in pairs:
            match = Match(players[first], players[second], rallies, shown=bool(video))
            left, right = match.play(jax.random.key(eval_seed), spectate)
            results[first, second] = left.plus(right)
        bar.show(total, total)
    return results
