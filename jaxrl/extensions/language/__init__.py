"""Instructions that an agent reads, and captions that it writes."""

from jaxrl.core.extension import Extension
from jaxrl.core.registry import Component, components
from jaxrl.core.settings import NetworkSettings
from jaxrl.envs.host.pools import task_ids
from jaxrl.extensions.language import captions, minigrid, reader

components["env"] |= dict.fromkeys(
    task_ids("minigrid"), Component(minigrid.make, minigrid.Settings)
)
components["env"][captions.ID] = Component(captions.make, captions.Settings)
components["network"]["reader"] = Component(reader.make, NetworkSettings)

EXTENSION = Extension()
