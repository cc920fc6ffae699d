"""A linear readout from a torso, which has the name that an agent's torso has."""

import flax.linen as nn
import jax

from jaxrl.core.types import Tree
from jaxrl.networks.encoding import encode
from jaxrl.networks.model import head


class Readout(nn.Module):
    torso: nn.Module
    size: int

    @nn.compact
    def __call__(self, obs: Tree) -> jax.Array:
        return head("readout", self.size, 0.01)(encode(self.torso, obs))
