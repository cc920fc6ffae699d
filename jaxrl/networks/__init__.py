"""Torsos, memory, heads and distributions."""

from jaxrl.networks import torsos  # noqa: F401 (registers them)
from jaxrl.networks.actor_critic import make_network
from jaxrl.networks.sequences import Network, Outputs, apply_to_timestep

__all__ = ["Network", "Outputs", "apply_to_timestep", "make_network"]
