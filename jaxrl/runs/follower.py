"""The journal of every host but the first: it keeps the same count, and writes nothing."""

from typing import Any

from jaxrl.runs.agent_journal import AgentJournal
from jaxrl.runs.arrays import Items
from jaxrl.runs.slices import Slices


def _nothing(*arguments: Any, **options: Any) -> None:
    pass


class Follower(AgentJournal):
    open = after_save = draw = write_summary = _add_rows = _add_scalars = _nothing

    def _write(self, items: Items, replay: Slices, fingerprints: list[str]) -> None:
        for read in replay:  # Gathering a slice takes every host.
            read()
