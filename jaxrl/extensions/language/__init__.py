"""Instructions that an agent reads, and captions that it writes."""

from functools import partial

from jaxrl.core.extension import Extension, Hooks, Opening
from jaxrl.core.registry import Component, components
from jaxrl.core.settings import Config
from jaxrl.envs.host.pools import task_ids
from jaxrl.extensions.language import captions, minigrid, reader
from jaxrl.extensions.language.word_vectors import as_glove, as_table, read_glove
from jaxrl.runs.storage.files import local_path

components["env"] |= dict.fromkeys(
    task_ids("minigrid"), Component(minigrid.make, minigrid.Settings)
)
components["env"][captions.ID] = Component(captions.make, captions.Settings)
components["network"]["reader"] = Component(reader.make, reader.Settings)

VECTORS_FILE = "word_vectors.txt"  # A run keeps the few that it needs.


def _load(config: Config, opening: Opening) -> Hooks | None:
    if not (isinstance(config.network, reader.Settings) and (name := config.network.word_vectors)):
        return None
    vectors = read_glove(opening.folder / VECTORS_FILE if opening.folder else local_path(name))
    table = as_table(vectors)
    torso = partial(reader.make, table=table)
    return Hooks(
        wrap_agent=lambda build, config, env: build(config.with_factories(network=torso), env),
        files={VECTORS_FILE: as_glove(vectors).encode()},
        loaded={"network.word_vectors": table},
    )


EXTENSION = Extension(load=_load)
