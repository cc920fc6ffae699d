"""The keys of the two ways to imitate."""

from typing import Any

from jaxrl.agents.ppo import PPOSettings
from jaxrl.core.settings import AgentSettings
from jaxrl.core.values import NonNegative, OptionalName, Size

ENV_TEACHES = "env"  # As a teacher: the environment itself gives the expert's action.
EXPERT_ACTION = "advice"  # Its name in a timestep's info.


class TeacherSettings(PPOSettings):
    teacher: OptionalName = None
    """A player of DuelPong whose actions to learn, in place of rewards; or env, for the
    environment's own advice."""

    def unused_keys(self) -> dict[str, str]:
        keys = ("agent.clip", "agent.clip_value", "agent.balance_coef") if self.teacher else ()
        return super().unused_keys() | dict.fromkeys(keys, "agent.teacher")

    def outside_keys(self) -> dict[str, Any]:
        return super().outside_keys() | {"agent.teacher": None}


class ImitationSettings(AgentSettings):
    imitate: OptionalName = None
    """A dataset whose play to imitate, by the rewards of a learned critic."""
    expert_episodes: Size = 10
    """How many of the dataset's games are shown."""
    critic_steps: Size = 5
    """That critic's gradient steps in each update."""
    critic_penalty: NonNegative = 10.0
    """The weight of its gradient penalty."""

    def unused_keys(self) -> dict[str, str]:
        keys = () if self.imitate else ("expert_episodes", "critic_steps", "critic_penalty")
        return super().unused_keys() | {f"agent.{key}": "agent.imitate" for key in keys}

    def outside_keys(self) -> dict[str, Any]:
        return super().outside_keys() | {"agent.imitate": None}
