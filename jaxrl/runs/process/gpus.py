"""The host's GPUs, by their unique names. This does not start JAX."""

import os
import re
import shutil
import subprocess


def installed_gpus() -> list[str]:
    if not shutil.which("nvidia-smi"):
        return []
    listing = subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True).stdout
    return re.findall(r"UUID: (GPU-[\w-]+)", listing)


def visible_gpus() -> list[str]:
    """In the order in which CUDA numbers them."""
    by_number = {str(number): name for number, name in enumerate(installed_gpus())}
    chosen = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(by_number))
    return [by_number.get(x, x) for x in re.findall(r"[^,\s]+", chosen)]
