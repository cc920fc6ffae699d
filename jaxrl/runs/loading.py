"""Opens what a run needs from the disk, for the pure layers that open nothing themselves."""

from pathlib import Path

from jaxrl.config.determinism import require_determinism
from jaxrl.core.extension import Opening, load_hooks
from jaxrl.core.settings import Config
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
