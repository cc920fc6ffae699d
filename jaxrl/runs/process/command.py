"""What a process that only runs jaxrl may set for itself, and a library may not."""

import warnings

from jaxrl.runs.process.allocator import keep_freed_memory
from jaxrl.runs.process.compile_cache import keep_compiled_programs
from jaxrl.runs.process.display import say


def prepare_process() -> None:
    warnings.showwarning = lambda message, *_, **__: say(f"warning: {message}")
    keep_compiled_programs()
    keep_freed_memory()
