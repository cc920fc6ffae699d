"""Heads for the value of each discrete action."""

from dataclasses import dataclass

import jax

from jaxrl.networks.network import Outputs, linear
from jaxrl.networks.trunk import flat

# The first values are near zero, so that a maximum over their errors is too.
GAIN = 0.01


@dataclass(frozen=True)
class QValues:
    """Gives [N, actions], or with several atoms [N, actions, atoms]."""

    actions: int
    atoms: int = 1
    dueling: bool = False
    split_streams: bool = False

    def __call__(self, features: jax.Array) -> jax.Array:
        x = flat(features)
        half = x.shape[-1] // 2
        for_value, x = (x[:, :half], x[:, half:]) if self.split_streams else (x, x)
        q = linear("q", self.actions * self.atoms, GAIN)(x).reshape(-1, self.actions, self.atoms)
        if self.dueling:  # Wang et al. 2016.
            q = linear("value", self.atoms, GAIN)(for_value)[:, None] + q - q.mean(1, keepdims=True)
        return q[..., 0] if self.atoms == 1 else q


def named_q_values(actions: int, features: jax.Array) -> Outputs:
    return {"features": flat(features), "q": QValues(actions)(features)}
