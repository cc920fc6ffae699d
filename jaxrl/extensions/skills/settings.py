"""The keys of a manager."""

from typing import Any

from jaxrl.core.settings import AgentSettings
from jaxrl.core.values import Index, OptionalNames, Size


class ManagerSettings(AgentSettings):
    skills: OptionalNames = None
    """Saved runs, presets or files that the agent chooses among, as a manager."""
    decide_every: Size = 4
    """Steps between its decisions. It divides rollout_length."""
    rule: OptionalNames = None
    """Conditions such as ammo<1 that choose in its place, or random."""
    code_size: Size | None = None
    """The size of a continuous choice, which steers one skill."""
    train_skills: bool = False
    """Whether the skills learn too."""
    manager_starts: Index = 0
    """Steps in which only the skills learn, so that none is dropped for being new."""

    def unused_keys(self) -> dict[str, str]:
        keys = () if self.skills else ("decide_every", "rule", "code_size", "train_skills")
        unused = super().unused_keys() | {f"agent.{key}": "agent.skills" for key in keys}
        if not (self.skills and self.train_skills):
            unused["agent.manager_starts"] = "agent.train_skills" if self.skills else "agent.skills"
        elif self.rule:
            unused["agent.manager_starts"] = "agent.rule"
        return unused

    def outside_keys(self) -> dict[str, Any]:
        numbered = self.skills and tuple(f"skill_{index}" for index in range(len(self.skills)))
        return super().outside_keys() | {"agent.skills": numbered}
