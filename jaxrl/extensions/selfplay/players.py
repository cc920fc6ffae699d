"""The players that a setting or a command names."""

from jaxrl.core.errors import InputError
from jaxrl.extensions.selfplay import duel
from jaxrl.extensions.selfplay.matches import Player, built_in_player, trained_player
from jaxrl.runs.policies.loading import load_policies, open_source


def load_player(name: str, greedy: bool = False) -> Player:
    if name in duel.BUILT_IN:
        return built_in_player(name)
    folder, which = open_source(name, f", nor one of {', '.join(duel.BUILT_IN)}")
    config = folder.config()
    if not isinstance(config.env, duel.Settings) or config.factories.env:
        game = folder.record().factories.get("env", config.env.id)
        raise InputError(f"{name} was trained on {game}, and so cannot play {duel.ID}")
    [policy] = load_policies(folder, config, config.seeds[:1], which).values()
    return trained_player(config, policy.agent, policy.weights, greedy)
