"""The logger of a fit: it also keeps the validation loss."""

from dataclasses import dataclass, field
from typing import Any

from jaxrl.runs.logs import tables
from jaxrl.runs.logs.curve import as_png, curve_axes, new_figure
from jaxrl.runs.logs.logger import Logger, Metadata
from jaxrl.runs.logs.tables import number
from jaxrl.runs.storage.files import write_atomically

VALIDATION = "validation.csv"


@dataclass
class FitMetadata(Metadata):
    validated_step: int = 0
    validation_loss: float | None = None
    data: dict[str, Any] = field(default_factory=dict)  # Its facts, and its files' checksums.


class FitLogger(Logger):
    metadata: FitMetadata
    results: dict[str, Any] | None = None  # On the test games, once it has finished.

    def _first_metadata(self) -> FitMetadata:
        return FitMetadata([None])

    def _columns(self) -> dict[str, tables.Columns]:
        return {VALIDATION: {**tables.SEED_AND_STEP, "loss": number, "baseline_loss": number}}

    @property
    def evaluated(self) -> bool:
        return self.metadata.validated_step == self.step

    @property
    def score(self) -> float | None:
        """Only a validated step has one, so that a save by the clock is never the best."""
        loss = self.metadata.validation_loss
        return -loss if self.evaluated and loss is not None else None

    @property
    def checkpoint_due(self) -> bool:
        return super().checkpoint_due or self.evaluated

    def add_validation(self, loss: float, baseline: float) -> None:
        [seed] = self.config.seeds
        self._add_rows(VALIDATION, [(seed, self.step, loss, baseline)])
        self._add_scalars(seed, {"validation_loss": loss})
        self.metadata.validated_step, self.metadata.validation_loss = self.step, loss
        self.metadata.evaluation_due = False

    def _draw(self) -> None:
        rows, figure = tables.read_rows(self.folder.path / VALIDATION), new_figure(6.4, 3.6)
        axes = curve_axes(figure, self.config.title)
        axes.set(xlabel="gradient steps", ylabel="loss on the validation games")
        steps = [int(row["step"]) for row in rows]
        for name, column in {"model": "loss", "baseline": "baseline_loss"}.items():
            axes.plot(steps, [float(row[column]) for row in rows], ".-", label=name)
        axes.set_ylim(bottom=0)
        axes.legend()
        write_atomically(self.folder.path / "curve.png", as_png(figure))

    def _summary(self) -> dict[str, Any]:
        return super()._summary() | (self.results or {})
