"""Many runs from one command: presets, grids of settings, games and seeds."""

from pathlib import Path

from jaxrl.runs.process.display import say
from jaxrl.suite.jobs import train_all
from jaxrl.suite.plans import Grid, part_of, plan

__all__ = ["Grid", "run_suite"]


def run_suite(grid: Grid, out: Path, part: str, jobs: int, listed: bool) -> int:
    """One run's failure does not stop the rest. Gives the exit status."""
    runs = part_of(plan(grid, out), part)
    if listed:
        for run in runs:
            print(run.folder)
        return 0
    failures = train_all(runs, jobs, grid.plugins)
    for failure in failures:
        say(f"error: {failure}")
    print(f"{len(runs) - len(failures)} of {len(runs)} runs are finished")
    return int(bool(failures))
