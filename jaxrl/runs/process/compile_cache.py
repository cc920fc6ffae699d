"""Keeps compiled programs on the disk, so that a second start is quick."""

import os
import re

import jax
import platformdirs

from jaxrl.core.cores import cores
from jaxrl.runs.process.provenance import processor

MAX_BYTES = 2**30


def keep_compiled_programs() -> None:
    """Gives way to JAX's own settings, and does nothing where the folder cannot be written."""
    chosen = jax.config.values
    if chosen["jax_compilation_cache_dir"] or not chosen["jax_enable_compilation_cache"]:
        return
    # A program that was compiled for other cores would round as it did there.
    machine = re.sub(r"\W+", "-", f"{processor()} {cores()} cores").lower()
    try:
        folder = platformdirs.user_cache_path("jaxrl", appauthor=False) / machine
        folder.mkdir(parents=True, exist_ok=True)
    except (OSError, RuntimeError):  # The second is for a user without a home.
        return
    if os.access(folder, os.W_OK):
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_compilation_cache_max_size", MAX_BYTES)
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)
