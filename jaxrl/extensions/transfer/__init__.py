"""Starting a run from another's weights."""

from functools import partial
from typing import Any

import jax

from jaxrl.core.errors import InputError
from jaxrl.core.extension import Extension, Hooks, Opening
from jaxrl.core.settings import Config, NetworkSettings
from jaxrl.core.types import Tree, weights
from jaxrl.core.values import OptionalName
from jaxrl.extensions.offline import load_model
from jaxrl.extensions.transfer.layers import transferred
from jaxrl.runs.folder import RunFolder
from jaxrl.runs.policies.loading import load_checkpoint, load_policies, open_source, stored_agent
from jaxrl.runs.storage.arrays import from_arrays, named_leaves, replica

# The settings of a network that leave its torso the same function of its weights.
BESIDE_THE_TORSO = {"memory", "shared", "dtype", "freeze_torso", "initializer"}


class TransferConfig(Config):
    init_from: OptionalName = None
    """A run, DIR@CHECKPOINT or a saved policy, whose weights this run starts from."""

    def unused_keys(self) -> dict[str, str]:
        frozen = {} if self.init_from else {"network.freeze_torso": "init_from"}
        return super().unused_keys() | frozen

    def outside_keys(self) -> dict[str, Any]:
        return super().outside_keys() | {"init_from": None}


class FreezeSettings(NetworkSettings):
    freeze_torso: bool = False
    """With init_from, the torso does not learn."""


def starting_from(config: Config, first_weights: Tree) -> Config:
    """A copy whose networks begin with those layers that fit, and freeze as its settings say."""
    freeze = isinstance(config.network, FreezeSettings) and config.network.freeze_torso
    return config.with_factories(wrap_network=partial(transferred, first_weights, freeze))


def _load(config: TransferConfig, opening: Opening) -> Hooks | None:
    if not config.init_from:
        return None
    first = None if opening.folder else _load_weights(config.init_from, config)
    return Hooks(
        wrap_agent=lambda build, config, env: build(starting_from(config, first), env),
        loaded={f"init_from = {config.init_from}": first},
    )


def _load_weights(name: str, ours: Config) -> Tree:
    folder, which = open_source(name, " or a saved policy, as init_from should be")
    theirs: Any = folder.any_config()
    if not theirs.network:
        raise InputError(f"init_from: {name} has no torso; an agent has, and so has a probe")
    there, here = dict(theirs.network), dict(ours.network)
    for key in ["torso", *sorted(here.keys() - BESIDE_THE_TORSO)]:
        if there.get(key) != here[key]:
            raise InputError(
                f"init_from: network.{key} is {there.get(key)} in {name} and {here[key]} here"
            )
    if folder.other_kind():
        return load_model(folder.path, which).params
    if isinstance(folder, RunFolder):
        first = _agents_weights(folder, which)
    else:
        first = load_policies(folder, folder.config(), [0], which)[0].params
    return replica(first, 0) if theirs.agent.independent else first


def _agents_weights(folder: RunFolder, which: str) -> Tree:
    """Of the first seed. The rest of its state may be of an optimiser that only it knew."""
    state = jax.eval_shape(stored_agent(folder, folder.config())[0].init, jax.random.key(0))
    names = jax.tree.unflatten(jax.tree.structure(state), named_leaves({"agent": state}))
    saved = load_checkpoint(folder.checkpoints, which, "learner").items["learner"]
    found = {own: saved[x][0] for own, x in named_leaves(weights(names)).items() if x in saved}
    return from_arrays(found, weights(state))


EXTENSION = Extension(settings=[TransferConfig, FreezeSettings], load=_load)
