"""The host's loop for a model: chunks of gradient steps, validation, and the final test."""

import time
from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.fits.journal import FitJournal
from jaxrl.models.contract import Batch, Examples, FitConfig, Learner
from jaxrl.runs.arrays import fingerprint, to_arrays
from jaxrl.runs.driver import Driver, check_finite
from jaxrl.runs.fitted import load_state
from jaxrl.runs.programs import finiteness
from jaxrl.runs.screens import write_picture
from jaxrl.runs.signals import StopRequest
from jaxrl.training import LEARNING, stream
from jaxrl.types import Metrics, Tree


class Chunks:
    """A chunk's examples and keys follow from the seed and its index alone."""

    def __init__(self, config: FitConfig, learner: Learner, examples: Examples) -> None:
        self.config, self.learner, self._examples = config, learner, examples
        self.key = jax.random.key_data(jax.random.key(config.seeds[0]))
        self._learn = jax.jit(self._steps, donate_argnums=0)

    def _steps(self, state: Tree, batches: Batch, index: jax.Array) -> tuple[Tree, Metrics, Tree]:
        length = self.config.steps_per_update
        keys = jax.random.split(stream(self.key, LEARNING, index), length)
        steps = index.astype(jnp.float32) * length + jnp.arange(length)
        state, metrics = jax.lax.scan(
            lambda state, row: self.learner.update(state, *row), state, (batches, keys, steps)
        )
        metrics = jax.tree.map(jnp.mean, metrics)
        return state, metrics, finiteness(state, metrics)

    def _draw(self, index: int) -> Batch:
        axes = self.config.steps_per_update, self.config.model.batch_size
        rng = np.random.default_rng([self.config.seeds[0], index])
        batch = self._examples.draw(self.learner.window, axes[0] * axes[1], rng)
        return {name: x.reshape(*axes, *x.shape[1:]) for name, x in batch.items()}

    def advance(self, state: Tree, index: int) -> tuple[Tree, Metrics, Tree]:
        return self._learn(state, self._draw(index), np.int32(index))

    def metric_names(self) -> list[str]:
        """This traces a chunk, and so finds most errors before a file is written."""
        state = jax.eval_shape(self.learner.init, jax.random.key(0))
        return sorted(self._learn.eval_shape(state, self._draw(0), np.int32(0))[1])


class FitDriver(Driver):
    title = "fitting"

    def __init__(
        self,
        chunks: Chunks,
        splits: Mapping[str, Examples],
        journal: FitJournal,
        state: Tree,
        stop: StopRequest,
    ) -> None:
        super().__init__([journal], stop)
        self.chunks, self.splits, self.journal, self.state = chunks, splits, journal, state

    def _update(self) -> None:
        began, index = time.monotonic(), self.journal.step // self.chunks.config.steps_per_update
        self.state, *report = self.chunks.advance(self.state, index)
        metrics, finite = jax.tree.map(lambda x: np.asarray(x)[None], report)
        check_finite(self.journal, finite)
        self.journal.add_update(metrics, time.monotonic() - began)

    def _evaluate_if_due(self) -> None:
        journal = self.journal
        if journal.notes.evaluation_due or (journal.complete and not journal.validated):
            scores = self.chunks.learner.examine(self.state.params, self.splits["validation"], True)
            journal.add_validation(scores.model["loss"], scores.baseline["loss"])

    def _status(self) -> str | None:
        loss = self.journal.notes.validation_loss
        return None if loss is None else f"validation loss {loss:.4g}"

    def _write(self) -> None:
        self.journal.save({"learner": to_arrays(self.state)}, (), [fingerprint(self.state.params)])

    def _conclude(self, status: str) -> None:
        if status == "finished":
            self._save()
            self._test()
        super()._conclude(status)

    def _test(self) -> None:
        """The test games are seen only here, by the checkpoint that validated best."""
        learner, folder, games = self.chunks.learner, self.journal.folder, self.splits["test"]
        step, state = load_state(folder, learner, "best")
        scores = learner.examine(state.params, games, False)
        for name, picture in learner.illustrate(state.params, games).items():
            write_picture(folder.path / name, picture)
        self.journal.results = {
            "best_step": step,
            "test": scores.model,
            "baseline": scores.baseline,
        }
