"""Reads the settings of a fit."""

import os
from collections.abc import Mapping
from typing import Any

from jaxrl.config import load
from jaxrl.config.checking import Layers, build, merge, settings_class, without_unused
from jaxrl.config.files import read_source
from jaxrl.core.errors import InputError
from jaxrl.extensions.offline.models.contract import FitConfig
from jaxrl.runs.folder import RunFolder


def resolve_fit(layers: Layers) -> FitConfig:
    values, set_in = merge(layers, {})
    if "model.name" not in values:
        raise InputError("model.name is not set: jaxrl fit takes a model's preset, as ram/best is")
    kinds = ["model"]
    if settings_class("model", values["model.name"]).takes_torso:  # type: ignore[attr-defined]
        kinds, values = ["model", "network"], {"network.torso": "small"} | values
    return without_unused(build(FitConfig, kinds, values), set_in)


def load_fit_config(
    source: str | os.PathLike[str], overrides: Mapping[str, Any] | None = None
) -> FitConfig:
    return load(resolve_fit, read_source(source), overrides)


def stored_config(folder: RunFolder) -> FitConfig:
    if not isinstance(config := folder.any_config(), FitConfig):
        raise InputError(f"{folder.path} holds an agent, not a model from jaxrl fit")
    return config
