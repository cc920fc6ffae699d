"""What one run takes from others: opponents, a teacher, and its first weights."""

import jax

from jaxrl.agents import build_agent, teacher_of
from jaxrl.envs import build_env, duel
from jaxrl.errors import InputError
from jaxrl.matches import Player, built_in_player, trained_player
from jaxrl.runs.arrays import from_arrays, lane, named_leaves
from jaxrl.runs.folder import RunFolder
from jaxrl.runs.policies import load_checkpoint, load_policies
from jaxrl.runs.slices import without_rows
from jaxrl.settings import Config
from jaxrl.types import Tree, weights

# The settings of a network that leave its torso the same function of its weights.
BESIDE_THE_TORSO = {"memory", "shared", "dtype", "freeze_torso"}


def borrow(config: Config, resuming: bool = False) -> Config:
    """A copy that carries what its settings name."""
    config = config.model_copy()
    if isinstance(config.env, duel.Settings) and config.env.pool:
        config._players = {name: load_player(name) for name in config.env.fixed_opponents}
    if teacher := teacher_of(config):
        config._teacher = load_player(teacher, greedy=True)
    if config.init_from and not resuming:
        config._first_weights = _load_weights(config.init_from, config)
    return config


def _open(name: str, otherwise: str = "") -> tuple[RunFolder, str]:
    """Reads DIR or DIR@CHECKPOINT."""
    path, _, which = name.rpartition("@")
    if RunFolder(name).holds_run():
        return RunFolder(name), "latest"
    if path and RunFolder(path).holds_run():
        return RunFolder(path), which
    raise InputError(f"{name} is not a run's folder{otherwise}")


def load_player(name: str, greedy: bool = False) -> Player:
    if name in duel.BUILT_IN:
        return built_in_player(name)
    folder, which = _open(name, f", nor one of {', '.join(duel.BUILT_IN)}")
    config = folder.config()
    if not isinstance(config.env, duel.Settings) or "env" in config._factories:
        game = folder.record().factories.get("env", config.env.id)
        raise InputError(f"{name} was trained on {game}, and so cannot play {duel.ID}")
    [policy] = load_policies(folder, config, config.seeds[:1], which).values()
    return trained_player(config, policy.agent, policy.weights, greedy)


def _load_weights(name: str, borrower: Config) -> Tree:
    folder, which = _open(name, ", as init_from should be")
    config = folder.config()
    theirs, ours = dict(config.network), dict(borrower.network)
    for key in ["torso", *sorted(ours.keys() - BESIDE_THE_TORSO)]:
        if theirs.get(key) != ours[key]:
            raise InputError(
                f"init_from: network.{key} is {theirs.get(key)} in {name} and {ours[key]} here"
            )
    agent = build_agent(config, build_env(config))
    like = {"agent": without_rows(jax.eval_shape(agent.init, jax.random.key(0)))}
    saved = load_checkpoint(folder.checkpoints, which, "learner").items["learner"]
    own = {key: saved[key] for key in saved.keys() & named_leaves(like).keys()}
    first = weights(from_arrays(lane(own, 0), like)["agent"])
    return lane(first, 0) if config.agent.independent else first
