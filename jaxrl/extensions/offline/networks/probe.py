"""A linear readout from a torso, which has the name that an agent's torso has."""

from jaxrl.core.settings import Factory, NetworkSettings
from jaxrl.core.types import Tree
from jaxrl.networks.network import Network, linear, network_of
from jaxrl.networks.trunk import Headed, flat


def make_readout(settings: NetworkSettings, torso: Factory, spec: Tree, size: int) -> Network:
    def head(x: Tree) -> Tree:
        return linear("readout", size, 0.01)(flat(x))

    return network_of(settings, torso, spec, lambda new: Headed(new(), "none", head))
