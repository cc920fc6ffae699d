"""The learning algorithms, one to a file."""

from jaxrl import registry
from jaxrl.agents import a2c, ddpg, dqn, ppo, pqn, reinforce, sac, td3
from jaxrl.agents.imitation import imitate
from jaxrl.agents.independent import one_for_each_player
from jaxrl.agents.manager import manage
from jaxrl.agents.on_policy import ExtraLoss, OnPolicySettings
from jaxrl.agents.reward_scaling import scale_rewards
from jaxrl.errors import InputError
from jaxrl.networks import Network
from jaxrl.settings import Config
from jaxrl.types import Agent, Env

registry.components["agent"] |= {
    "ppo": registry.Component(ppo.make, ppo.Settings),
    "a2c": registry.Component(a2c.make, a2c.Settings),
    "reinforce": registry.Component(reinforce.make, reinforce.Settings),
    "dqn": registry.Component(dqn.make, dqn.Settings),
    "pqn": registry.Component(pqn.make, pqn.Settings),
    "ddpg": registry.Component(ddpg.make, ddpg.Settings),
    "td3": registry.Component(td3.make, td3.Settings),
    "sac": registry.Component(sac.make, sac.Settings),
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
    if issubclass(component.settings, OnPolicySettings):
        return component.factory(config, env, network, extra_loss)
    if network or extra_loss:
        raise InputError(
            "make_agent: only ppo, a2c and reinforce take a network or an extra_loss; "
            f"to give {config.agent.name!r} a network of your own, register a torso"
        )
    return component.factory(config, env)


def build_agent(config: Config, env: Env) -> Agent:
    """The agent that a run of this config trains."""
    if config.agent.independent:
        return one_for_each_player(_build_player, config, env)
    return _build_player(config, env)


def teacher_of(config: Config) -> str | None:
    """The player that must be loaded to teach, if any."""
    teacher = config.agent.teacher if isinstance(config.agent, ppo.Settings) else None
    return None if teacher == ppo.OWN_ADVICE else teacher


def _build_player(config: Config, env: Env) -> Agent:
    agent = manage(_build_one, config, env) if config.agent.skills else _build_one(config, env)
    return imitate(agent, config, env) if config.agent.imitate else agent


def _build_one(config: Config, env: Env) -> Agent:
    agent = registry.factory(config, "agent")(config, env)
    if config.agent.normalize_rewards:
        return scale_rewards(agent, config.env.num_envs, config.agent.gamma)
    return agent
