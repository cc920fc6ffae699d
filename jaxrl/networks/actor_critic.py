"""A policy and a state's value, on one trunk or two."""

from collections.abc import Callable, Mapping

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxrl.core.settings import Config
from jaxrl.core.types import ActionSpec, DiscreteSpec, Env, Tree
from jaxrl.networks.distributions import Categorical, Gaussian
from jaxrl.networks.model import check_actions, head
from jaxrl.networks.sequences import Network, Outputs, sequence_network, trunk


class ActorCritic(nn.Module):
    actor_torso: nn.Module
    critic_torso: nn.Module | None
    memory: str
    action_spec: ActionSpec
    heads: tuple[tuple[str, int], ...]

    @nn.compact
    def __call__(self, obs: Tree, first: jax.Array, memory: Tree) -> tuple[Outputs, Tree]:
        x, memory = trunk("actor", self.actor_torso, self.memory, obs, first, memory)
        outputs: Outputs = {"features": x} | {
            name: head(name, size)(x) for name, size in self.heads
        }
        outputs["policy"] = self._policy(x)
        if self.critic_torso is not None:
            x, memory = trunk("critic", self.critic_torso, self.memory, obs, first, memory)
        outputs["value"] = head("value", 1)(x)[..., 0]
        return outputs, memory

    def _policy(self, x: jax.Array) -> Categorical | Gaussian:
        # Small weights make the first policy nearly the same in every state.
        if isinstance(self.action_spec, DiscreteSpec):
            return Categorical(head("policy", self.action_spec.n, 0.01)(x))
        size = len(self.action_spec.low)
        mean = head("policy", size, 0.01)(x)
        log_std = self.param("log_std", nn.initializers.zeros, (size,))
        return Gaussian(mean, jnp.broadcast_to(log_std, mean.shape))


def make_network(config: Config, env: Env, heads: Mapping[str, int] | None = None) -> Network:
    """The config's actor-critic for this environment. `heads` adds linear outputs, by size.

    It has `init(key)`, `init_memory(num_envs)`, `observe(params, obs, valid)`, which updates the
    statistics of the observations, and `apply(params, memory, obs, first) -> outputs, memory`
    over T steps of B environments. `outputs` has "policy" (with `sample`, `mode`, `log_prob` and
    `entropy`), "value", "features" and the extra heads.
    """
    return make_actor_critic(config, env, heads)


def make_actor_critic(
    config: Config, env: Env, heads: Mapping[str, int] | None = None, record: bool = False
) -> Network:
    check_actions(config, env)
    settings = config.network

    def build(torso: Callable[[], nn.Module]) -> nn.Module:
        critic_torso = None if settings.shared else torso()
        more = tuple((heads or {}).items())
        return ActorCritic(torso(), critic_torso, settings.memory, env.action_spec, more)

    return sequence_network(config, env, build, record)
