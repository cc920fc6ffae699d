"""A config's keys with their values and meanings, as `jaxrl show` prints them."""

import json
import textwrap
from collections.abc import Iterator
from typing import Any

from jaxrl.core import extension, registry
from jaxrl.core.settings import RunSettings, Settings

WIDTH = 100


def as_text(value: Any) -> str:
    """As an override would give it."""
    if isinstance(value, tuple):
        return ",".join(map(as_text, value))
    return (
        "none"
        if value is None
        else value
        if isinstance(value, str)
        else json.dumps(value, default=str)
    )


def _idle_keys(settings: Settings) -> set[str]:
    """Those of each extension that the run does not use."""
    changed, idle = settings.model_dump(exclude_defaults=True), set[str]()
    for added in extension.added_to(type(settings)):
        keys = added.model_fields.keys() - added.__bases__[0].model_fields  # type: ignore[attr-defined]
        idle |= keys if keys.isdisjoint(changed) else set()
    return idle


def describe_keys(config: RunSettings) -> Iterator[str]:
    tables = {"": config} | {f"{kind}.": getattr(config, kind) for kind in registry.kinds(config)}
    for prefix, settings in tables.items():
        hidden = _idle_keys(settings) | (set() if prefix else set(registry.SELECTORS))
        for key, value in settings:
            if key not in hidden and prefix + key not in config.unused_keys():
                yield f"{prefix}{key} = {as_text(value)}"
                meaning = type(settings).describe(key)
                yield from textwrap.wrap(
                    meaning, WIDTH, initial_indent="    ", subsequent_indent="    "
                )
