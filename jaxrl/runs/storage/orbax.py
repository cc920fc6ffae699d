"""Flat dicts of arrays in Orbax's format, at any path.

Orbax reads a path as a glob pattern, and TensorStore as a URL. So they get a link to an odd one.
"""

import logging
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxrl.runs import migrations
from jaxrl.runs.storage.arrays import Arrays


def _checkpointer(**options: Any) -> Any:
    import orbax.checkpoint as ocp  # Takes seconds, which most commands need not wait for.

    # One host writes the arrays of all, and each reads for itself, so none waits for another.
    own = jax.process_index()
    alone = {"multiprocessing_options": ocp.options.MultiprocessingOptions(own, {own})}
    return ocp.Checkpointer(ocp.PyTreeCheckpointHandler(**alone, **options), **alone)


def _is_plain(path: Path) -> bool:
    return bool(re.fullmatch(r"(\w:)?[\w/.-]+", path.as_posix(), re.ASCII))


@contextmanager
def _plain_folder() -> Iterator[Path]:
    usual = Path(tempfile.gettempdir())
    with tempfile.TemporaryDirectory(dir=usual if _is_plain(usual) else "/tmp") as folder:
        yield Path(folder)


def _save(path: Path, arrays: Arrays, **options: Any) -> None:
    if _is_plain(path):
        _checkpointer(**options).save(path, arrays)
    else:
        path.parent.mkdir(parents=True, exist_ok=True)
        with _plain_folder() as folder:
            (folder / "link").symlink_to(path.parent)
            _checkpointer(**options).save(folder / "link" / path.name, arrays)
    # It holds nothing but the path that was written to, which is the user's own business.
    (path / "commit_success.txt").unlink(missing_ok=True)


def save_arrays(path: Path, arrays: Arrays, read_back: bool = True) -> None:
    _save(path, arrays)
    if read_back and load_arrays(path).keys() != arrays.keys():
        raise ValueError(f"{path.name} cannot be read back")


def save_uncompressed(path: Path, arrays: Arrays) -> None:
    """Each array is then one `chunk_file` of raw numbers, which can be read without trusting it."""
    logging.getLogger("absl").addFilter(_is_news)
    _save(path, arrays, use_ocdbt=False, use_compression=False)


def _is_news(record: logging.LogRecord) -> bool:
    return "Skipping merge of OCDBT" not in record.getMessage()


def chunk_file(name: str, axes: int) -> str:
    return f"{name}/{'.'.join('0' * axes)}"


def load_arrays(path: Path) -> Arrays:
    unmerged = migrations.unmerged_files(path)
    if _is_plain(path) and not unmerged:
        return _restore(path)
    with _plain_folder() as folder:
        for entry in [*path.iterdir(), *unmerged]:
            (folder / entry.name).symlink_to(entry)
        return _restore(folder)


def _restore(path: Path) -> Arrays:
    return {key: np.asarray(array) for key, array in _checkpointer().restore(path).items()}
