"""Games of several players, and a learner for each."""

from jaxrl.core.extension import Extension, Hooks, Opening
from jaxrl.core.registry import Component, components
from jaxrl.core.settings import AgentSettings, Config
from jaxrl.extensions.teams import explore, spread
from jaxrl.extensions.teams.games import TeamSettings
from jaxrl.extensions.teams.independent import one_for_each_player

components["env"][spread.ID] = Component(spread.make, spread.Settings)
components["env"][explore.ID] = Component(explore.make, TeamSettings)


class IndependentSettings(AgentSettings):
    independent: bool = False
    """A learner for each of a game's players, in place of one that they share."""


def _load(config: Config[IndependentSettings], opening: Opening) -> Hooks | None:
    return Hooks(wrap_agent=one_for_each_player) if config.agent.independent else None


EXTENSION = Extension(settings=[IndependentSettings], load=_load)
