"""The learning algorithms, one to a file."""

from jaxrl import registry
from jaxrl.agents import a2c, ppo, reinforce
from jaxrl.agents.on_policy import ExtraLoss
from jaxrl.agents.reward_scaling import scale_rewards
from jaxrl.errors import InputError
from jaxrl.networks import Network
from jaxrl.settings import Config
from jaxrl.types import Agent, Env

registry.components["agent"] |= {
    "ppo": registry.Component(ppo.make, ppo.Settings),
    "a2c": registry.Component(a2c.make, a2c.Settings),
    "reinforce": registry.Component(reinforce.make, reinforce.Settings),
}


def make_agent(
    config: Config, env: Env, network: Network | None = None, extra_loss: ExtraLoss | None = None
) -> Agent:
    """The built-in agent that the config names or extends, for a plug-in to build on.

    `extra_loss(outputs, batch)` gives a loss for each row, to be added to the agent's own.
    """
    component = registry.selected(config, "agent")
    while component.plugin:
        if component.extends is None:
            raise InputError(f"make_agent: agent {config.agent.name!r} extends no built-in agent")
        component = registry.find("agent", component.extends)
    return component.factory(config, env, network, extra_loss)


def build_agent(config: Config, env: Env) -> Agent:
    """The agent that a run of this config trains."""
    agent = registry.factory(config, "agent")(config, env)
    if config.agent.normalize_rewards:
        return scale_rewards(agent, config.env.num_envs, config.agent.gamma)
    return agent
