"""Torsos, memory, heads and distributions. Nothing outside this package imports flax."""

from jaxrl.networks import torsos  # noqa: F401 (registers them)
from jaxrl.networks.actor_critic import Network, Outputs, make_network

__all__ = ["Network", "Outputs", "make_network"]
