"""What the benchmarks share: running the command line, and reading what it writes."""

import csv
import json
import multiprocessing
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

from jaxrl.runs.process.provenance import machine


def command(*arguments: object) -> list[str]:
    return [sys.executable, "-m", "jaxrl", *map(str, arguments)]


def words(settings: Mapping[str, Any]) -> list[str]:
    return [f"{key}={value}" for key, value in settings.items()]


def timed(arguments: list[str], **variables: str) -> tuple[float, str]:
    """The seconds that a process takes from its start to its exit, and its standard output."""
    began = time.monotonic()
    result = subprocess.run(arguments, capture_output=True, text=True, env=os.environ | variables)
    if result.returncode:
        raise RuntimeError(f"{arguments} exited with {result.returncode}:\n{result.stderr}")
    return time.monotonic() - began, result.stdout


def alone(function: Callable[..., Any], *arguments: Any) -> Any:
    """Calls it in a new process, whose memory and hold on the device end with it."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def rows(path: Path) -> list[dict[str, str]]:
    with path.open() as file:
        return list(csv.DictReader(file))


def logged_step(folder: Path) -> int:
    """Of a run that may be writing its metrics.csv."""
    path = folder / "metrics.csv"
    whole_rows = path.read_text().split("\n")[1:-1] if path.exists() else []
    return int(whole_rows[-1].split(",")[1]) if whole_rows else 0


def summary(folder: Path) -> dict[str, Any]:
    return json.loads((folder / "summary.json").read_text())


def print_row(cells: Iterable[object]) -> None:
    """Of a table in Markdown."""
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_header(*names: str) -> None:
    print_row(names)
    print_row(["---"] * len(names))


def describe_machine() -> str:
    facts = machine()
    versions = ", ".join(f"{name} {facts['versions'][name]}" for name in ("jax", "envpool"))
    return f"{facts['cores']} cores of {facts['processor']}, device {facts['device']}, {versions}"
