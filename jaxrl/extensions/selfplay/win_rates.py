"""A self-play run's win rates, drawn from its CSV files."""

from collections import defaultdict
from pathlib import Path
from statistics import fmean

from jaxrl.runs.logs import tables
from jaxrl.runs.logs.curve import as_png, curve_axes, new_figure
from jaxrl.runs.storage.files import write_atomically
from jaxrl.training.episodes import WIN_RATE

VALIDATION = "validation.csv"
Curves = dict[str, dict[int, list[float]]]  # By opponent and step.


def draw_win_rates(folder: Path) -> None:
    """Each line is a mean over the seeds, and over the sides."""
    training: Curves = defaultdict(lambda: defaultdict(list))
    validation: Curves = defaultdict(lambda: defaultdict(list))
    for row in tables.read_rows(folder / tables.METRICS):
        for name, rate in row.items():
            if name.startswith(WIN_RATE) and rate:
                training[name.removeprefix(WIN_RATE)][int(row["step"])].append(float(rate))
    for row in tables.read_rows(folder / VALIDATION):
        rallies = sum(int(row[count]) for count in ("wins", "losses", "draws"))
        validation[row["opponent"]][int(row["step"])].append(int(row["wins"]) / rallies)

    figure = new_figure(10, 3.6)
    for place, (title, curves) in enumerate([("training", training), ("validation", validation)]):
        axes = curve_axes(figure, title, (1, 2, place + 1))
        axes.set(ylabel="share of rallies won", ylim=(-0.02, 1.02))
        lines = [axes.plot(list(c), list(map(fmean, c.values())), ".-")[0] for c in curves.values()]
        if lines:
            axes.legend(lines, [name.replace("$", r"\$") for name in curves], fontsize="small")
    write_atomically(folder / "win_rates.png", as_png(figure))
