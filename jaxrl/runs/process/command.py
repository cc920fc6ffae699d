"""What a process that only runs jaxrl may set for itself, and a library may not."""

import os
import warnings

from jaxrl.runs.process.allocator import keep_freed_memory
from jaxrl.runs.process.compile_cache import keep_compiled_programs
from jaxrl.runs.process.display import say


def prepare_process() -> None:
    warnings.showwarning = lambda message, *_, **__: say(f"warning: {message}")
    keep_compiled_programs()
    keep_freed_memory()
    _take_gpu_memory_as_needed()


def _take_gpu_memory_as_needed() -> None:
    """JAX would take 75% at once: too little for a large buffer, and too much to share the card."""
    if not any(name.startswith("XLA_") and name.endswith("MEM_FRACTION") for name in os.environ):
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
        os.environ["XLA_CLIENT_MEM_FRACTION"] = "0.95"
