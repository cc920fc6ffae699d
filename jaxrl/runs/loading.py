"""Opens what a run needs from the disk, for the pure layers that open nothing themselves."""

from pathlib import Path

from jaxrl.config.determinism import require_determinism
from jaxrl.core.errors import InputError
from jaxrl.core.extension import Opening, load_hooks
from jaxrl.core.settings import Config
from jaxrl.runs.folder import RunFolder
from jaxrl.runs.process.allocator import keep_freed_memory
from jaxrl.runs.unread_keys import check_read
from jaxrl.training.loop import Loop


def open_loop(config: Config, resumed: Path | None = None) -> Loop:
    if config.deterministic:
        require_determinism()
    hooks = load_hooks(config, Opening(resumed))
    keep_freed_memory()
    check_read(config, hooks, config._origin.asked - config.unused_keys().keys())
    return Loop(config, hooks)


def open_run(name: str, otherwise: str = "") -> tuple[RunFolder, str]:
    """Reads DIR or DIR@CHECKPOINT, as a setting names another run."""
    path, _, which = name.rpartition("@")
    if RunFolder(name).holds_run():
        return RunFolder(name), "best" if RunFolder(name).other_kind() else "latest"
    if path and RunFolder(path).holds_run():
        return RunFolder(path), which
    raise InputError(f"{name} is not a run's folder{otherwise}")
