"""Torsos, memory, heads and distributions. Nothing outside this package imports flax."""

from jaxrl.networks import torsos  # noqa: F401 (registers them)
from jaxrl.networks.actor_critic import make_network
from jaxrl.networks.sequences import Network, Outputs, look

__all__ = ["Network", "Outputs", "look", "make_network"]
