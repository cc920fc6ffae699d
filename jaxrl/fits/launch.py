"""Starts or resumes a fit."""

import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax

from jaxrl.config import load_fit_config
from jaxrl.errors import InputError
from jaxrl.fits.data import Data, open_data
from jaxrl.fits.driver import Chunks, FitDriver
from jaxrl.fits.journal import FitJournal
from jaxrl.models import build_learner
from jaxrl.models.contract import Examples, FitConfig
from jaxrl.runs.allocator import keep_freed_memory
from jaxrl.runs.arrays import from_arrays
from jaxrl.runs.checkpoints import Checkpoint
from jaxrl.runs.display import say
from jaxrl.runs.driver import under_way
from jaxrl.runs.folder import RunFolder, locked
from jaxrl.runs.launch import newest_in_common
from jaxrl.runs.signals import held_signals
from jaxrl.runs.weights_and_biases import check_installed
from jaxrl.training import AGENT, stream
from jaxrl.types import Tree


def resume(folder: RunFolder, overrides: Mapping[str, Any]) -> None:
    folder.fit_config()  # Says which plug-ins it needs.
    start(load_fit_config(folder.path / "config.toml", overrides), folder)


def start(config: FitConfig, folder: RunFolder) -> None:
    started = time.monotonic()
    config = config.replace({"data": str(Path(config.data).expanduser().absolute())})
    folder.check_usable(config, [])
    check_installed(config)
    data = open_data(config)
    try:
        learner = build_learner(config, data.facts)
    except InputError as error:
        raise InputError(f"{data.record}: {error}") from None
    splits = data.splits
    chunks = Chunks(config, learner, splits["training"])
    metric_names = chunks.metric_names()
    keep_freed_memory()
    with held_signals() as stop, locked(folder.path):
        folder.check_usable(config, [])  # Another process may have been here meanwhile.
        checkpoint = newest_in_common({0: folder}).get(0)
        journal = FitJournal(folder, config, checkpoint, started)
        journal.notes.data = _same_data(journal, data)
        if folder.is_finished(config):
            say(f"{folder.path} has already finished; nothing to do")
            return
        with under_way([journal], metric_names, [], 1):
            state = _first_state(chunks, splits["training"], checkpoint)
            FitDriver(chunks, splits, journal, state, stop).drive()


def _same_data(journal: FitJournal, data: Data) -> dict[str, Any]:
    files = data.checksums
    before = journal.notes.data.get("files", files)
    for name in sorted(files | before):
        if files.get(name) != before.get(name):
            raise InputError(
                f"{data.record.with_name(name)} differs from the data that "
                f"{journal.folder.path} was fitted to; for a new fit, choose another --out"
            )
    return {"facts": data.facts.model_dump(mode="json"), "files": files}


def _first_state(chunks: Chunks, examples: Examples, checkpoint: Checkpoint | None) -> Tree:
    learner, key = chunks.learner, stream(chunks.key, AGENT)
    if checkpoint:
        return from_arrays(checkpoint.items["learner"], jax.eval_shape(learner.init, key))
    state = jax.jit(learner.init)(key)
    return state._replace(params=jax.device_put(learner.survey(state.params, examples)))
