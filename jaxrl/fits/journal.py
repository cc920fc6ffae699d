"""The journal of a fit: it also keeps the validation loss."""

from dataclasses import dataclass, field
from typing import Any

from jaxrl.runs import logs
from jaxrl.runs.curve import as_png, curve_axes, new_figure
from jaxrl.runs.files import write_atomically
from jaxrl.runs.journal import Journal, Notes, number


@dataclass
class FitNotes(Notes):
    validated_step: int = 0
    validation_loss: float | None = None
    data: dict[str, Any] = field(default_factory=dict)  # Its facts, and its files' checksums.


class FitJournal(Journal):
    notes: FitNotes
    results: dict[str, Any] | None = None  # On the test games, once it has finished.

    def _first_notes(self) -> FitNotes:
        return FitNotes([None])

    def _columns(self) -> dict[str, tuple[str, ...]]:
        return {logs.VALIDATION: ("seed", "step", "loss", "baseline_loss")}

    @property
    def validated(self) -> bool:
        return self.notes.validated_step == self.step

    @property
    def score(self) -> float | None:
        """Only a validated step has one, so that a save by the clock is never the best."""
        loss = self.notes.validation_loss
        return -loss if self.validated and loss is not None else None

    @property
    def checkpoint_due(self) -> bool:
        return super().checkpoint_due or self.validated

    def add_validation(self, loss: float, baseline: float) -> None:
        [seed] = self.config.seeds
        self._add_rows(logs.VALIDATION, [(seed, self.step, number(loss), number(baseline))])
        self._add_scalars(seed, {"validation_loss": loss})
        self.notes.validated_step, self.notes.validation_loss = self.step, loss
        self.notes.evaluation_due = False

    def _draw(self) -> None:
        rows, figure = logs.read_rows(self.folder.path / logs.VALIDATION), new_figure(6.4, 3.6)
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
