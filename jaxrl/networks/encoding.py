"""How a network calls its torso, whoever wrote that."""

import inspect
from typing import Any, Protocol, runtime_checkable

import flax.linen as nn
import jax

from jaxrl.core.types import Tree

# The arguments by which flax's modules are told their mode, with the value that means learning.
MODE_ARGUMENTS = {"train": True, "training": True, "is_training": True, "deterministic": False}


@runtime_checkable
class Attending(Protocol):
    """What a torso may give in place of its features, for the memory's output to look back at."""

    @property
    def features(self) -> jax.Array: ...

    def attend(self, query: jax.Array, name: str) -> jax.Array: ...


def features(encoded: Attending | jax.Array) -> jax.Array:
    return encoded.features if isinstance(encoded, Attending) else encoded


def mode_arguments(torso: Any, learning: bool) -> dict[str, bool]:
    taken = inspect.signature(torso.__call__).parameters
    return {name: value == learning for name, value in MODE_ARGUMENTS.items() if name in taken}


def encode(torso: Any, obs: Tree) -> Any:
    """A model is given a key only to learn, so a key says that the torso is learning."""
    if not isinstance(torso, nn.Module):
        return torso(obs)
    learning = torso.has_rng("params") and not torso.is_initializing()
    return torso(obs, **mode_arguments(torso, learning))
