"""Mirrors a run's TensorBoard scalars to Weights & Biases, if it has a `wandb_project`."""

import hashlib
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec

from jaxrl.config.changes import settings_digest
from jaxrl.core.errors import InputError
from jaxrl.core.settings import RunSettings
from jaxrl.runs.folder import RunFolder

Mirror = Callable[[int, int, dict[str, float]], None]  # Takes a seed, a step and its scalars.


def check_installed(config: RunSettings) -> None:
    if config.wandb_project and not find_spec("wandb"):
        raise InputError("wandb_project needs the wandb package, which is jaxrl's wandb extra")


@contextmanager
def mirrored(folder: RunFolder, config: RunSettings) -> Iterator[Mirror | None]:
    """One run there for each seed, however often the folder is resumed or moved."""
    if not config.wandb_project:
        yield None
        return
    import wandb

    origin = folder.record().starts[0].model_dump_json() + settings_digest(config, [])
    identity = hashlib.sha256(origin.encode()).hexdigest()[:16]
    runs: dict[int, wandb.Run] = {}

    def mirror(seed: int, step: int, scalars: dict[str, float]) -> None:
        if seed in runs:
            runs[seed].log(scalars, step=step)

    with ExitStack() as finishing:
        try:
            for seed in config.seeds:
                run = wandb.init(
                    project=config.wandb_project,
                    id=f"{identity}-{seed}",
                    name=f"{config.title}, seed {seed}",
                    # Folders that differ only in their seeds, as a suite's do, share a group.
                    group=config.title[:128],
                    dir=folder.path,
                    resume="allow",
                    reinit="create_new",
                    settings=wandb.Settings(console="off", silent=True),
                )
                runs[seed] = finishing.enter_context(run)
                run.config.update(config.flat() | {"seed": seed}, allow_val_change=True)
        except wandb.Error as error:
            # The folder has everything anyway, and a service that is down should cost no training.
            warnings.warn(f"going on without Weights & Biases: {error}", stacklevel=2)
        yield mirror
