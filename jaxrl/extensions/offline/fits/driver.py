"""The host's loop for a model: chunks of gradient steps, validation, and the final test."""

import time
from collections.abc import Mapping, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax.stages import Traced

from jaxrl.core.types import Metrics, Tree, weights
from jaxrl.extensions.offline.fits.fitted import load_state
from jaxrl.extensions.offline.fits.logger import FitLogger
from jaxrl.extensions.offline.models.contract import Batch, Examples, FitConfig, Fitter
from jaxrl.runs.devices.memory import check_largest_array
from jaxrl.runs.devices.programs import all_finite
from jaxrl.runs.driver import Driver, check_finite
from jaxrl.runs.logs.logger import Logger
from jaxrl.runs.logs.screens import write_picture
from jaxrl.runs.process.signals import StopRequest
from jaxrl.runs.storage.arrays import fingerprint, to_arrays
from jaxrl.training.loop import LEARNING, stream


class Chunks:
    """A chunk's examples and keys follow from the seed and its index alone."""

    def __init__(self, config: FitConfig, fitter: Fitter, examples: Examples) -> None:
        self.config, self.fitter, self._examples = config, fitter, examples
        self.key = jax.random.key_data(jax.random.key(config.seeds[0]))
        self._learn = jax.jit(self._steps, donate_argnums=0)

    def _steps(self, state: Tree, batches: Batch, index: jax.Array) -> tuple[Tree, Metrics, Tree]:
        length = self.config.steps_per_update
        keys = jax.random.split(stream(self.key, LEARNING, index), length)
        steps = index.astype(jnp.float32) * length + jnp.arange(length)
        state, metrics = jax.lax.scan(
            lambda state, row: self.fitter.update(state, *row), state, (batches, keys, steps)
        )
        metrics = jax.tree.map(jnp.mean, metrics)
        return state, metrics, all_finite(weights(state))

    def _draw(self, index: int) -> Batch:
        axes = self.config.steps_per_update, self.config.model.batch_size
        rng = np.random.default_rng([self.config.seeds[0], index])
        batch = self._examples.draw(self.fitter.window, axes[0] * axes[1], rng)
        return {name: x.reshape(*axes, *x.shape[1:]) for name, x in batch.items()}

    def advance(self, state: Tree, index: int) -> tuple[Tree, Metrics, Tree]:
        return self._learn(state, self._draw(index), np.int32(index))

    def trace(self) -> Traced:
        one = self._examples.draw(self.fitter.window, 1, np.random.default_rng(0))
        axes = self.config.steps_per_update, self.config.model.batch_size
        batches = {k: jax.ShapeDtypeStruct((*axes, *x.shape[1:]), x.dtype) for k, x in one.items()}
        state = jax.eval_shape(self.fitter.init, jax.random.key(0))
        return self._learn.trace(state, batches, np.int32(0))

    def metric_names(self) -> list[str]:
        """This traces a chunk, and so finds most errors before a file is written."""
        traced = self.trace()
        check_largest_array(traced.jaxpr.jaxpr, self.config)
        return sorted(traced.out_info[1])


class FitDriver(Driver):
    title = "fitting"

    def __init__(
        self,
        chunks: Chunks,
        splits: Mapping[str, Examples],
        logger: FitLogger,
        state: Tree,
        stop: StopRequest,
    ) -> None:
        super().__init__([logger], stop)
        self.chunks, self.splits, self.logger, self.state = chunks, splits, logger, state

    def _update(self) -> None:
        began, index = time.monotonic(), self.logger.step // self.chunks.config.steps_per_update
        self.state, *report = self.chunks.advance(self.state, index)
        metrics, finite = jax.tree.map(lambda x: np.asarray(x)[None, None], report)
        check_finite(self.logger, metrics, finite[0], 1)
        self.logger.add_updates(1, metrics, time.monotonic() - began)

    def _evaluate_if_due(self) -> None:
        logger = self.logger
        if logger.metadata.evaluation_due or (logger.complete and not logger.evaluated):
            scores = self.chunks.fitter.evaluate(self.state.params, self.splits["validation"], True)
            logger.add_validation(scores.model["loss"], scores.baseline["loss"])

    def _status(self) -> str | None:
        loss = self.logger.metadata.validation_loss
        return None if loss is None else f"validation loss {loss:.4g}"

    def _write(self) -> None:
        self.logger.save({"learner": to_arrays(self.state)}, (), [fingerprint(self.state.params)])

    def _conclude(self, status: str, loggers: Sequence[Logger]) -> None:
        if status == "finished":
            self._save()
            self._test()
        super()._conclude(status, loggers)

    def _test(self) -> None:
        """The test games are seen only here, by the checkpoint that validated best."""
        fitter, folder, games = self.chunks.fitter, self.logger.folder, self.splits["test"]
        step, state = load_state(folder, fitter, "best")
        scores = fitter.evaluate(state.params, games, False)
        for name, picture in fitter.illustrate(state.params, games).items():
            write_picture(folder.path / name, picture)
        self.logger.results = {
            "best_step": step,
            "test": scores.model,
            "baseline": scores.baseline,
        }
