"""What `--data` names, checked and split: a dataset's folder, or a file of images."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jaxrl.core.errors import InputError
from jaxrl.extensions.offline.data.dataset import MANIFEST, SPLITS, Dataset, split_of
from jaxrl.extensions.offline.data.images import Images, read_images
from jaxrl.extensions.offline.data.windows import Windows
from jaxrl.extensions.offline.models.contract import DatasetSpec, Examples, FitConfig
from jaxrl.runs.storage.files import digest


class Data(NamedTuple):
    record: Path  # The file to name when the data as a whole will not do.
    facts: DatasetSpec
    checksums: dict[str, str | None]  # Of the files beside that one.
    splits: Mapping[str, Examples]


def open_data(config: FitConfig) -> Data:
    path = Path(config.data)
    if path.suffix == ".npz" and not path.is_dir():
        images = read_images(path)
        facts = DatasetSpec(game="images", shapes={"frames": images.shape[1:]})
        _needs(config, facts, path)
        split = split_of(np.arange(len(images)))
        splits = {name: Images(images[split == index]) for index, name in enumerate(SPLITS)}
        return Data(path, facts, {path.name: digest(path)}, splits)
    dataset = Dataset(path)
    manifest = dataset.checked_manifest()
    needs = _needs(config, manifest.facts, path / MANIFEST)
    windows = {split: Windows(dataset, manifest, split, needs) for split in SPLITS}
    return Data(
        path / MANIFEST, manifest.facts, {x.name: x.sha256 for x in manifest.shards}, windows
    )


def _needs(config: FitConfig, facts: DatasetSpec, record: Path) -> tuple[str, ...]:
    needs = config.model.needs(facts.game)
    if missing := [name for name in needs if name not in facts.shapes]:
        raise InputError(
            f"{record}: this data of {facts.game} has no {missing[0]}, which {config.label} needs"
        )
    return needs
