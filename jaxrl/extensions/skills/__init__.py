"""A manager that chooses among policies."""

from functools import partial
from pathlib import Path
from typing import cast

from jaxrl.config import agent_config, load_config
from jaxrl.config.files import presets, to_toml
from jaxrl.core.errors import InputError
from jaxrl.core.extension import Extension, Hooks, Opening
from jaxrl.core.settings import Config
from jaxrl.envs import build_env
from jaxrl.extensions.skills.manager import manage
from jaxrl.extensions.skills.settings import ManagerSettings
from jaxrl.extensions.skills.workers import Skill
from jaxrl.runs.folder import RunFolder
from jaxrl.runs.policies.loading import load_policies, open_source

# A run keeps its skills' settings in these files, and their weights in its checkpoints.
SKILL_FILE = "skill_{}.toml"


def _load(config: Config[ManagerSettings], opening: Opening) -> Hooks | None:
    if not (names := config.agent.skills):
        return None
    if opening.folder:
        skills = [Skill(_stored_config(opening.folder, index)) for index in range(len(names))]
    else:
        skills = [_load_skill(name, config) for name in names]
    files = {SKILL_FILE.format(i): to_toml(x.config).encode() for i, x in enumerate(skills)}
    loaded = {f"{name} of agent.skills": x.policy for name, x in zip(names, skills, strict=True)}
    return Hooks(wrap_agent=partial(manage, skills), files=files, loaded=loaded)


def _stored_config(folder: Path, index: int) -> Config:
    name, run = SKILL_FILE.format(index), RunFolder(folder)
    return agent_config(run.source(name)) if run.holds_run() else load_config(folder / name)


def _load_skill(name: str, manager: Config[ManagerSettings]) -> Skill:
    """A saved run's policy, or under a code its sub-policy; or a new one from a preset or file."""
    if name in presets() or Path(name).is_file():
        config = load_config(name)
        skill = Skill(config)
    else:
        folder, which = open_source(name, ", a preset or a file, as each of agent.skills should be")
        config = folder.config()
        [policy] = load_policies(folder, config, config.seeds[:1], which).values()
        skill = Skill(config, policy.params)
        if (size := cast(ManagerSettings, config.agent).code_size) != manager.agent.code_size:
            raise InputError(
                f"agent.code_size is {size} in {name} and {manager.agent.code_size} here"
            )
        if size:
            skill = Skill(_stored_config(folder.files_folder, 0), policy.params["skills"][0])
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


EXTENSION = Extension(settings=[ManagerSettings], load=_load)
