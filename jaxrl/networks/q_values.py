"""The value of each discrete action."""

import flax.linen as nn
import jax

from jaxrl.core.settings import Config
from jaxrl.core.types import DiscreteSpec, Env, Tree
from jaxrl.networks.encoding import encode, features
from jaxrl.networks.model import Model, check_actions, head, make_model
from jaxrl.networks.sequences import Network, Outputs, sequence_network, trunk

# The first values are near zero, so that a maximum over their errors is too.
GAIN = 0.01


class QValues(nn.Module):
    """Gives [N, actions], or with several atoms [N, actions, atoms]."""

    torso: nn.Module
    actions: int
    atoms: int
    dueling: bool
    split_streams: bool

    @nn.compact
    def __call__(self, obs: Tree) -> jax.Array:
        x = features(encode(self.torso, obs))
        self.sow("intermediates", "features", x)
        half = x.shape[-1] // 2
        for_value, x = (x[:, :half], x[:, half:]) if self.split_streams else (x, x)
        q = head("q", self.actions * self.atoms, GAIN)(x).reshape(-1, self.actions, self.atoms)
        if self.dueling:  # Wang et al. 2016.
            q = head("value", self.atoms, GAIN)(for_value)[:, None] + q - q.mean(1, keepdims=True)
        return q[..., 0] if self.atoms == 1 else q


class SequenceQValues(nn.Module):
    """Its output "q" is [T, B, actions]."""

    torso: nn.Module
    actions: int
    memory: str

    @nn.compact
    def __call__(self, obs: Tree, first: jax.Array, memory: Tree) -> tuple[Outputs, Tree]:
        x, memory = trunk("q", self.torso, self.memory, obs, first, memory)
        return {"features": x, "q": head("q", self.actions, GAIN)(x)}, memory


def _count_actions(config: Config, env: Env) -> int:
    check_actions(config, env, box=False)
    assert isinstance(env.action_spec, DiscreteSpec)
    return env.action_spec.n


def make_q_model(config: Config, env: Env, atoms: int, dueling: bool, split: bool = False) -> Model:
    actions = _count_actions(config, env)
    return make_model(config, env, lambda torso: QValues(torso(), actions, atoms, dueling, split))


def make_q_network(config: Config, env: Env) -> Network:
    actions, memory = _count_actions(config, env), config.network.memory
    return sequence_network(config, env, lambda torso: SequenceQValues(torso(), actions, memory))
