"""The policies that a run saved."""

import warnings
from collections.abc import Mapping, Sequence

import jax

from jaxrl.agents import build_agent
from jaxrl.config import override
from jaxrl.core.errors import InputError
from jaxrl.core.extension import Opening, load_hooks
from jaxrl.core.settings import Config
from jaxrl.core.types import Agent
from jaxrl.envs import build_env
from jaxrl.runs.folder import RunFolder
from jaxrl.runs.storage.arrays import from_arrays, replica
from jaxrl.runs.storage.checkpoints import Checkpoint, Checkpoints
from jaxrl.training.policy import Policy


def stored_agent(folder: RunFolder, config: Config) -> Agent:
    """The run's agent, without whatever only its training had to load."""
    hooks = load_hooks(config, Opening(folder.path, training=False))
    return build_agent(config, build_env(config), hooks)


def under_other_rules(config: Config, changes: Mapping[str, str]) -> Config:
    """The config with these keys of its environment changed, if its policies can play that."""
    unread = {x for cls in type(config.env).__mro__ for x in vars(cls).get("training_keys", ())}
    for key in changes:
        if not key.startswith("env."):
            raise InputError(f"only keys of env may change in an evaluation, and {key} is none")
        if key.removeprefix("env.") in unread:
            raise InputError(f"{key} changes only training, and no evaluation")
    changed = override(config, changes)
    old, new = build_env(config), build_env(changed)
    for what, theirs, ours in (
        ("observations", old.observation_spec, new.observation_spec),
        ("actions", old.action_spec, new.action_spec),
    ):
        if theirs != ours:
            raise InputError(
                f"the policy cannot play with that {', '.join(changes)}: "
                f"it knows the {what} {theirs}, and they would be {ours}"
            )
    return changed


def load_policies(
    folder: RunFolder, config: Config, seeds: Sequence[int], which: str | int
) -> dict[int, Policy]:
    for seed in seeds:
        if seed not in config.seeds:
            raise InputError(f"{folder.path} has no seed {seed}; it has {list(config.seeds)}")
    for edit in folder.edits():
        warnings.warn(f"the run's settings were edited: {edit}", stacklevel=2)
    checkpoint = load_checkpoint(folder.checkpoints, str(which), "policy")
    agent = stored_agent(folder, config)
    like = jax.eval_shape(lambda key: agent.policy(agent.init(key)), jax.random.key(0))
    params = from_arrays(checkpoint.items["policy"], like, (len(config.seeds),))
    return {
        seed: Policy(config, agent, replica(params, config.seeds.index(seed)), checkpoint.step)
        for seed in seeds
    }


def load_checkpoint(checkpoints: Checkpoints, which: str, item: str) -> Checkpoint:
    step = checkpoints.best() if which == "best" else int(which) if which.isdecimal() else None
    # Before any episode has ended there is no score, and the latest is as good as any.
    if step is None and which in ("latest", "best"):
        return checkpoints.load_newest([item])
    if step is None or step not in checkpoints.steps():
        choices = ", ".join(["latest", "best", *map(str, checkpoints.steps())])
        raise InputError(f"there is no checkpoint {which!r} in {checkpoints.path}; try {choices}")
    return checkpoints.load(step, [item])
