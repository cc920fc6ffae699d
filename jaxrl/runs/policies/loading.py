"""The policies in a run, in a saved folder, in the package or on the Hub."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

import jax

from jaxrl.agents import build_agent
from jaxrl.config import override
from jaxrl.core.errors import InputError, unknown
from jaxrl.core.extension import Hooks, Opening, files_of, load_hooks
from jaxrl.core.settings import Config
from jaxrl.core.types import Agent
from jaxrl.envs import build_env
from jaxrl.runs.folder import RunFolder
from jaxrl.runs.policies import hub
from jaxrl.runs.policies.policy import Policy
from jaxrl.runs.policies.saved import SavedPolicy
from jaxrl.runs.storage.arrays import from_arrays, replica
from jaxrl.runs.storage.checkpoints import Checkpoint, Checkpoints
from jaxrl.runs.storage.files import DamagedError
from jaxrl.runs.stored import Stored

PRETRAINED = Path(__file__).parents[2] / "pretrained"


def find(source: str | os.PathLike[str]) -> RunFolder | SavedPolicy:
    """A folder of the user's own goes before a policy of the package's that has its name."""
    name = os.fspath(source)
    if name.startswith(hub.PREFIX):
        return SavedPolicy(hub.download(name), links=True)
    if (saved := SavedPolicy(name)).exists():
        return saved
    if Path(name).parent == Path(PRETRAINED.name) and not saved.path.exists():
        known = {f"{PRETRAINED.name}/{x.name}": x for x in PRETRAINED.iterdir()}
        if Path(name).as_posix() not in known:
            raise unknown("policy", name, known)
        # An installer may have linked the package's files.
        return SavedPolicy(known[Path(name).as_posix()], links=True)
    return RunFolder(name)


def open_source(name: str, otherwise: str = "") -> tuple[RunFolder | SavedPolicy, str]:
    """Reads SOURCE or DIR@CHECKPOINT, as a setting names another run or a policy."""
    path, _, which = name.rpartition("@")
    if path and not name.startswith(hub.PREFIX) and not RunFolder(name).path.exists():
        if RunFolder(path).holds_run():
            return RunFolder(path), which
    elif isinstance(source := find(name), SavedPolicy) or source.holds_run():
        return source, "best" if source.other_kind() else "latest"
    raise InputError(f"{name} is not a run's folder{otherwise}")


def stored_agent(folder: Stored, config: Config) -> tuple[Agent, list[Hooks]]:
    """Its agent, without whatever only its training had to load."""
    hooks = load_hooks(config, Opening(folder.files_folder, training=False))
    return build_agent(config, build_env(config), hooks), hooks


def under_other_rules(config: Config, changes: Mapping[str, str]) -> Config:
    """The config with these keys of its environment changed, if its policies can play that."""
    unread = {x for cls in type(config.env).__mro__ for x in vars(cls).get("training_keys", ())}
    for key in changes:
        if not key.startswith("env."):
            raise InputError(f"only keys of env may change in an evaluation, and {key} is none")
        if key.removeprefix("env.") in unread:
            raise InputError(f"{key} changes only training, and no evaluation")
    changed = override(config, changes)
    check_playable(config, changed)
    return changed


def check_playable(trained: Config, changed: Config) -> None:
    """Refuses an environment in which a policy would see other things, or press other buttons."""
    old, new = build_env(trained), build_env(changed)
    for what, theirs, ours in (
        ("observations", old.observation_spec, new.observation_spec),
        ("actions", old.action_spec, new.action_spec),
        ("actions", old.action_names, new.action_names),
    ):
        if theirs != ours:
            before = trained.flat()
            keys = ", ".join(key for key, x in changed.flat().items() if before.get(key) != x)
            raise InputError(
                f"the policy cannot play with that {keys}: "
                f"it knows the {what} {theirs}, and they would be {ours}"
            )


def load_policies(
    folder: RunFolder | SavedPolicy, config: Config, seeds: Sequence[int], which: str | int
) -> dict[int, Policy]:
    for seed in seeds:
        if seed not in config.seeds:
            raise InputError(f"{folder.path} has no seed {seed}; it has {list(config.seeds)}")
    if isinstance(folder, RunFolder):
        folder.check_unedited()
        checkpoint = load_checkpoint(folder.checkpoints, str(which), "policy")
        arrays, step = checkpoint.items["policy"], checkpoint.step
    else:
        arrays, step = folder.arrays(), folder.record().step
        if str(which) not in ("latest", "best", str(step)):
            raise InputError(f"{folder.path} is a saved policy, and has only step {step}")
    agent, hooks = stored_agent(folder, config)
    like = jax.eval_shape(lambda key: agent.policy(agent.init(key)), jax.random.key(0))
    params, files = from_arrays(arrays, like, (len(config.seeds),)), tuple(files_of(hooks).items())
    return {
        seed: Policy(config, agent, replica(params, config.seeds.index(seed)), step, files)
        for seed in seeds
    }


def load_checkpoint(checkpoints: Checkpoints, which: str, item: str) -> Checkpoint:
    """Exactly the one that is named: one that is damaged is an error, and has no stand-in."""
    step = int(which) if which.isdecimal() else None
    if which in ("latest", "best"):
        if not checkpoints.steps():
            raise InputError(f"there is no whole checkpoint in {checkpoints.path}")
        # Before any episode has ended there is no score, and the latest is as good as any.
        step = (checkpoints.best(strict=True) if which == "best" else None) or checkpoints.steps()[
            0
        ]
    if step is None or step not in checkpoints.steps():
        choices = ", ".join(["latest", "best", *map(str, checkpoints.steps())])
        raise InputError(f"there is no checkpoint {which!r} in {checkpoints.path}; try {choices}")
    try:
        return checkpoints.load(step, [item])
    except DamagedError as damage:
        raise DamagedError(f"{damage}; name another of the steps {checkpoints.steps()}") from None
