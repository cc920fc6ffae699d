"""The policies that a run saved."""

from collections.abc import Sequence

import jax

from jaxrl.agents import build_agent
from jaxrl.envs import build_env
from jaxrl.errors import InputError
from jaxrl.evaluation import Policy
from jaxrl.runs.arrays import from_arrays, lane
from jaxrl.runs.checkpoints import Checkpoint, Checkpoints
from jaxrl.runs.folder import RunFolder
from jaxrl.settings import Config


def load_policies(
    folder: RunFolder, config: Config, seeds: Sequence[int], which: str | int
) -> dict[int, Policy]:
    for seed in seeds:
        if seed not in config.seeds:
            raise InputError(f"{folder.path} has no seed {seed}; it has {list(config.seeds)}")
    checkpoint = load_checkpoint(folder.checkpoints, str(which), "policy")
    agent = build_agent(config, build_env(config))
    like = jax.eval_shape(lambda key: agent.policy(agent.init(key)), jax.random.key(0))
    params = from_arrays(checkpoint.items["policy"], like, (len(config.seeds),))
    return {
        seed: Policy(config, agent, lane(params, config.seeds.index(seed)), checkpoint.step)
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
