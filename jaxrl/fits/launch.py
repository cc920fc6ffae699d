"""Starts or resumes a fit."""

import time
from collections.abc import Mapping
from typing import Any

import jax

from jaxrl.config import load_fit_config
from jaxrl.errors import InputError
from jaxrl.fits.dataset import MANIFEST, SPLITS, Dataset, Manifest
from jaxrl.fits.driver import Chunks, FitDriver
from jaxrl.fits.journal import FitJournal
from jaxrl.fits.windows import Windows
from jaxrl.models import build_learner
from jaxrl.models.contract import FitConfig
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
    started, dataset = time.monotonic(), Dataset(config.data)
    config = config.replace({"data": str(dataset.path.absolute())})
    folder.check_usable(config, [])
    check_installed(config)
    manifest = dataset.checked_manifest()
    needs = config.model.needs(manifest.facts.game)
    if missing := [name for name in needs if name not in manifest.facts.shapes]:
        raise InputError(
            f"{dataset.path / MANIFEST}: this data of {manifest.facts.game} has no {missing[0]}, "
            f"which {config.label} needs"
        )
    try:
        learner = build_learner(config, manifest.facts)
    except InputError as error:
        raise InputError(f"{dataset.path / MANIFEST}: {error}") from None
    splits = {split: Windows(dataset, manifest, split, needs) for split in SPLITS}
    chunks = Chunks(config, learner, splits["training"])
    metric_names = chunks.metric_names()
    keep_freed_memory()
    with held_signals() as stop, locked(folder.path):
        folder.check_usable(config, [])  # Another process may have been here meanwhile.
        checkpoint = newest_in_common({0: folder}).get(0)
        journal = FitJournal(folder, config, checkpoint, started)
        journal.notes.data = _same_data(journal, dataset, manifest)
        if folder.is_finished(config):
            say(f"{folder.path} has already finished; nothing to do")
            return
        with under_way([journal], metric_names, [], 1):
            state = _first_state(chunks, splits["training"], checkpoint)
            FitDriver(chunks, splits, journal, state, stop).drive()


def _same_data(journal: FitJournal, dataset: Dataset, manifest: Manifest) -> dict[str, Any]:
    files = {shard.name: shard.sha256 for shard in manifest.shards}
    before = journal.notes.data.get("files", files)
    for name in sorted(files | before):
        if files.get(name) != before.get(name):
            raise InputError(
                f"{dataset.path / name} differs from the data that {journal.folder.path} was "
                "fitted to; to start a new fit, choose another folder with --out"
            )
    return {"facts": manifest.facts.model_dump(mode="json"), "files": files}


def _first_state(chunks: Chunks, examples: Windows, checkpoint: Checkpoint | None) -> Tree:
    learner, key = chunks.learner, stream(chunks.key, AGENT)
    if checkpoint:
        return from_arrays(checkpoint.items["learner"], jax.eval_shape(learner.init, key))
    state = jax.jit(learner.init)(key)
    return state._replace(params=jax.device_put(learner.survey(state.params, examples)))
