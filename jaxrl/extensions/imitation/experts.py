"""The moves that an imitator is shown, from a dataset's first whole games."""

import jax
import numpy as np

from jaxrl.core.errors import InputError
from jaxrl.core.settings import Config
from jaxrl.core.types import Tree
from jaxrl.envs import build_env
from jaxrl.extensions.imitation.adversarial import EXPERT_ROWS, Moves
from jaxrl.extensions.imitation.settings import ImitationSettings
from jaxrl.extensions.offline.data.dataset import MANIFEST, Dataset, Manifest
from jaxrl.extensions.offline.data.recording import array_names


def load_expert(path: str, config: Config[ImitationSettings]) -> Moves:
    dataset, count = Dataset(path), config.agent.expert_episodes
    manifest = dataset.checked_manifest()
    names = _fitting_arrays(dataset, manifest, config)
    parts, finished = [], 0
    for shard in manifest.shards:
        flags = ["game", "game_over", "last", "discount", "action"]
        arrays = dataset.read(shard, flags + jax.tree.leaves(names))
        finished += len(set(arrays["game"][arrays["game_over"] & (arrays["game"] < count)]))
        t, env = np.nonzero(((arrays["game"] < count) & ~arrays["last"])[:-1])
        obs = jax.tree.map(arrays.get, names)
        moves = Moves(obs, arrays["action"], np.roll(arrays["discount"], -1, 0) == 0)  # type: ignore[arg-type]
        parts.append(jax.tree.map(lambda x, t=t, env=env: x[t, env], moves))
        if finished == count:
            return _sample(jax.tree.map(lambda *x: np.concatenate(x), *parts))
    raise InputError(
        f"{dataset.path / MANIFEST}: only {finished} of its first agent.expert_episodes = {count} "
        "games are whole; collect more steps"
    )


def _sample(moves: Moves) -> Moves:
    """Of a fixed size, so that the data decides no shape in a checkpoint."""
    chosen = np.resize(np.random.default_rng(0).permutation(len(moves.ended)), EXPERT_ROWS)
    return jax.tree.map(lambda x: x[chosen], moves)


def _fitting_arrays(dataset: Dataset, manifest: Manifest, config: Config) -> Tree:
    env, facts = build_env(config), manifest.facts
    names = array_names(env.observation_spec, "ram" in facts.shapes)
    pairs = zip(*map(jax.tree.leaves, (names, env.observation_spec)), strict=True)
    found = {"env.id": (facts.game, config.env.id)}
    found["env.actions"] = facts.actions, getattr(config.env, "actions", None)  # type: ignore[assignment]
    for name, spec in pairs:
        shape = (*spec.shape[:-1], 1) if spec.stacked else spec.shape
        found[f"the shape of {name}"] = facts.shapes.get(name), shape  # type: ignore[assignment]
    for what, (there, here) in found.items():
        if there != here:
            raise InputError(f"{dataset.path / MANIFEST}: {what} is {there} there and {here} here")
    return names
