"""Starts or resumes a fit."""

import time
from typing import Any

import jax

from jaxrl.config.determinism import require_determinism
from jaxrl.core.errors import InputError
from jaxrl.core.types import Tree
from jaxrl.extensions.offline.data.splits import Data, open_data
from jaxrl.extensions.offline.fits.driver import Chunks, FitDriver
from jaxrl.extensions.offline.fits.logger import FitLogger
from jaxrl.extensions.offline.models import build_fitter
from jaxrl.extensions.offline.models.contract import Examples, FitConfig
from jaxrl.runs.driver import under_way
from jaxrl.runs.folder import RunFolder
from jaxrl.runs.logs.logger import resume_together
from jaxrl.runs.logs.weights_and_biases import check_installed
from jaxrl.runs.process.display import say
from jaxrl.runs.process.signals import held_signals
from jaxrl.runs.requests import Request, check_usable
from jaxrl.runs.storage.arrays import from_arrays
from jaxrl.runs.storage.checkpoints import Checkpoint
from jaxrl.runs.storage.files import local_path
from jaxrl.runs.storage.locks import locked
from jaxrl.training.loop import AGENT, stream


def start(config: FitConfig, folder: RunFolder, request: Request) -> None:
    started = time.monotonic()
    config = config.replace({"data": str(local_path(config.data).absolute())})
    check_usable(folder, config, request)
    check_installed(config)
    if config.deterministic:
        require_determinism()
    data = open_data(config)
    try:
        fitter = build_fitter(config, data.facts)
    except InputError as error:
        raise InputError(f"{data.record}: {error}") from None
    splits = data.splits
    chunks = Chunks(config, fitter, splits["training"])
    metric_names = chunks.metric_names()
    with held_signals() as stop, locked(folder.path):
        check_usable(folder, config, request)  # Another process may have been here meanwhile.
        logger = FitLogger(folder, config, metric_names, started)
        checkpoint = resume_together({0: logger}).get(0)
        logger.metadata.data = _same_data(logger, data)
        if folder.is_finished(config):
            say(f"{folder.path} has already finished; nothing to do")
            return
        with under_way([logger], request, 1):
            state = _first_state(chunks, splits["training"], checkpoint)
            FitDriver(chunks, splits, logger, state, stop).drive()


def _same_data(logger: FitLogger, data: Data) -> dict[str, Any]:
    files = data.checksums
    before = logger.metadata.data.get("files", files)
    for name in sorted(files | before):
        if files.get(name) != before.get(name):
            raise InputError(
                f"{data.record.with_name(name)} differs from the data that "
                f"{logger.folder.path} was fitted to; for a new fit, choose another --out"
            )
    return {"facts": data.facts.model_dump(mode="json"), "files": files}


def _first_state(chunks: Chunks, examples: Examples, checkpoint: Checkpoint | None) -> Tree:
    fitter, key = chunks.fitter, stream(chunks.key, AGENT)
    if checkpoint:
        return from_arrays(checkpoint.items["learner"], jax.eval_shape(fitter.init, key))
    state = jax.jit(fitter.init)(key)
    return state._replace(params=jax.device_put(fitter.survey(state.params, examples)))
