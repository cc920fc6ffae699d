"""Models that learn from recorded play, one to a file."""

from jaxrl.core import registry
from jaxrl.extensions.offline.models import frames, gan, probe, ram, ram_reference
from jaxrl.extensions.offline.models.contract import DatasetSpec, FitConfig, Fitter

registry.SELECTORS["model"] = "name"
registry.components["model"] = {
    "ram": registry.Component(ram.make, ram.Settings),
    "ram-reference": registry.Component(ram_reference.make, ram_reference.Settings),
    "frames": registry.Component(frames.make, frames.Settings),
    "probe": registry.Component(probe.make, probe.Settings),
    "gan": registry.Component(gan.make, gan.Settings),
}


def build_fitter(config: FitConfig, facts: DatasetSpec) -> Fitter:
    return registry.factory(config, "model")(config, facts)
