"""Models that learn from recorded play, one to a file."""

from jaxrl import registry
from jaxrl.models import frames, gan, probe, ram, ram_reference
from jaxrl.models.contract import Facts, FitConfig, Learner

registry.components["model"] |= {
    "ram": registry.Component(ram.make, ram.Settings),
    "ram-reference": registry.Component(ram_reference.make, ram_reference.Settings),
    "frames": registry.Component(frames.make, frames.Settings),
    "probe": registry.Component(probe.make, probe.Settings),
    "gan": registry.Component(gan.make, gan.Settings),
}


def build_learner(config: FitConfig, facts: Facts) -> Learner:
    return registry.factory(config, "model")(config, facts)
