"""What one run takes from others: opponents, a teacher, a world, skills, an expert, and weights."""

from pathlib import Path
from typing import cast

import jax

from jaxrl.agents import build_agent, teacher_of
from jaxrl.agents.skills import Skill
from jaxrl.config import load_config
from jaxrl.config.files import presets
from jaxrl.envs import atari, build_env, duel
from jaxrl.errors import InputError
from jaxrl.matches import Player, built_in_player, trained_player
from jaxrl.models.world import RamModel
from jaxrl.runs.arrays import from_arrays, lane, named_leaves
from jaxrl.runs.experts import load_expert
from jaxrl.runs.fitted import load_model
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
    if world := atari.model_of(config.env):
        config._world = load_world(world, cast(atari.Settings, config.env))
    if config.agent.skills and not resuming:
        config._skills = [_load_skill(name, config) for name in config.agent.skills]
    if config.agent.imitate and not resuming:
        config._expert = load_expert(config.agent.imitate, config)
    if config.init_from and not resuming:
        config._first_weights = _load_weights(config.init_from, config)
    return config


def open_run(name: str, otherwise: str = "") -> tuple[RunFolder, str]:
    """Reads DIR or DIR@CHECKPOINT."""
    path, _, which = name.rpartition("@")
    if RunFolder(name).holds_run():
        return RunFolder(name), "best" if RunFolder(name).holds_fit() else "latest"
    if path and RunFolder(path).holds_run():
        return RunFolder(path), which
    raise InputError(f"{name} is not a run's folder{otherwise}")


def load_player(name: str, greedy: bool = False) -> Player:
    if name in duel.BUILT_IN:
        return built_in_player(name)
    folder, which = open_run(name, f", nor one of {', '.join(duel.BUILT_IN)}")
    config = folder.config()
    if not isinstance(config.env, duel.Settings) or "env" in config._factories:
        game = folder.record().factories.get("env", config.env.id)
        raise InputError(f"{name} was trained on {game}, and so cannot play {duel.ID}")
    [policy] = load_policies(folder, config, config.seeds[:1], which).values()
    return trained_player(config, policy.agent, policy.weights, greedy)


def load_world(name: str, settings: atari.Settings) -> RamModel:
    model = load_model(*open_run(name, ", as env.model should be"))
    if not isinstance(model, RamModel):
        raise InputError(f"env.model: {name} is no model of RAM, as ram/best is")
    theirs, ours = (model.facts.game, model.facts.actions), (settings.id, settings.actions)
    for key, there, here in zip(("env.id", "env.actions"), theirs, ours, strict=True):
        if there != here:
            raise InputError(f"env.model: {key} is {there} in the data of {name} and {here} here")
    return model


def _load_skill(name: str, manager: Config) -> Skill:
    """A saved run's policy, or under a code its sub-policy; or a new one from a preset or file."""
    if name in presets() or Path(name).is_file():
        config = load_config(name)
        skill = Skill(config)
    else:
        folder, which = open_run(name, ", a preset or a file, as each of agent.skills should be")
        config = folder.config()
        [policy] = load_policies(folder, config, config.seeds[:1], which).values()
        skill = Skill(config, policy.params)
        if (size := config.agent.code_size) != manager.agent.code_size:
            raise InputError(
                f"agent.code_size is {size} in {name} and {manager.agent.code_size} here"
            )
        if size:
            skill = Skill(config._skills[0].config, policy.params["skills"][0])
    if skill.config.agent.skills or skill.config.agent.independent:
        raise InputError(f"agent.skills: {name} should be one plain agent")
    theirs, ours = build_env(config), build_env(manager)
    if theirs.observation_spec != ours.observation_spec:
        raise InputError(
            f"agent.skills: {name} sees {theirs.observation_spec}, and this {ours.observation_spec}"
        )
    actions = [(env.action_spec, env.action_names) for env in (theirs, ours)]
    if not getattr(skill.config.env, "actions", None) and actions[0] != actions[1]:
        raise InputError(f"agent.skills: {name} has all its game's actions, and this has others")
    return skill


def _load_weights(name: str, borrower: Config) -> Tree:
    folder, which = open_run(name, ", as init_from should be")
    config = folder.fit_config() if folder.holds_fit() else folder.config()
    if not config.network:
        raise InputError(f"init_from: {name} has no torso; an agent has, and so has a probe")
    theirs, ours = dict(config.network), dict(borrower.network)
    for key in ["torso", *sorted(ours.keys() - BESIDE_THE_TORSO)]:
        if theirs.get(key) != ours[key]:
            raise InputError(
                f"init_from: network.{key} is {theirs.get(key)} in {name} and {ours[key]} here"
            )
    if not isinstance(config, Config):
        return load_model(folder, which).params
    agent = build_agent(config, build_env(config))
    like = {"agent": without_rows(jax.eval_shape(agent.init, jax.random.key(0)))}
    saved = load_checkpoint(folder.checkpoints, which, "learner").items["learner"]
    own = {key: saved[key] for key in saved.keys() & named_leaves(like).keys()}
    first = weights(from_arrays(lane(own, 0), like)["agent"])
    return lane(first, 0) if config.agent.independent else first
