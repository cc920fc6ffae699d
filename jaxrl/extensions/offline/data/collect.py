"""Plays a game into a dataset, a shard at a time."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxrl.config import override
from jaxrl.config.checking import resolve
from jaxrl.config.determinism import require_determinism
from jaxrl.core.errors import InputError, RunError
from jaxrl.core.settings import Config, flatten
from jaxrl.core.types import DiscreteSpec
from jaxrl.envs import atari, build_env
from jaxrl.envs.host.callback import original_errors
from jaxrl.extensions.offline.data.dataset import MANIFEST, Dataset, Manifest
from jaxrl.extensions.offline.data.recording import Recorder
from jaxrl.extensions.offline.models.contract import DatasetSpec
from jaxrl.runs import migrations
from jaxrl.runs.policies.loading import check_playable, load_policies, open_source
from jaxrl.runs.policies.policy import Policy
from jaxrl.runs.process.display import progress_bar, say
from jaxrl.runs.process.signals import held_signals
from jaxrl.runs.storage.arrays import Arrays, fingerprint
from jaxrl.runs.storage.files import PARTIAL
from jaxrl.runs.storage.locks import LOCK, locked

RANDOM = "random"
GAMES_AT_ONCE = 8
SHARD_STEPS = 512  # Of each environment.


def collect(
    source: str,
    overrides: Mapping[str, Any],
    out: Path,
    steps: int,
    epsilon: float,
    seed: int,
    frame_size: int | None,
) -> Manifest:
    require_determinism()
    config, policy = _open(source, overrides)
    recorder, dataset = Recorder(config, policy, epsilon, frame_size), Dataset(out)
    recipe = {
        "steps": steps + -steps % config.env.num_envs,
        "seed": seed,
        "epsilon": epsilon if policy else 1.0,
        "policy": fingerprint(policy.params) if policy else RANDOM,
        "env": config.env.model_dump(mode="json", exclude={"threads", "processes"}),
    }
    manifest = Manifest(facts=_facts(config, recorder), recipe=recipe)
    _check_usable(dataset, manifest)
    with locked(dataset.path):
        _check_usable(dataset, manifest)
        if dataset.exists() and dataset.manifest().finished:
            say(f"{dataset.path} has already finished; nothing to do")
            return dataset.checked_manifest()
        try:
            _fill(dataset, manifest, recorder)
        except OSError as error:
            raise RunError(f"cannot write to {dataset.path}: {error}") from error
    return manifest


def _open(source: str, overrides: Mapping[str, Any]) -> tuple[Config, Policy | None]:
    if odd := [key for key in overrides if not key.startswith("env.")]:
        raise InputError(f"collect takes only keys of env, such as env.id, and not {odd[0]}")
    if source == RANDOM:
        if "env.id" not in overrides:
            raise InputError("collect random needs a game, as in env.id=Pong")
        config, policy = resolve([overrides]), None
    else:
        folder, which = open_source(source, f", nor {RANDOM}")
        saved = folder.config()
        if isinstance(saved.env, atari.Settings):
            saved = saved.replace({"env": saved.env.for_evaluation()})
        # The agent is built for as many environments as it trained on.
        config = override(saved, {k: x for k, x in overrides.items() if k != "env.num_envs"})
        check_playable(saved, config)
        [policy] = load_policies(folder, config, config.seeds[:1], which).values()
    count = overrides.get("env.num_envs", GAMES_AT_ONCE * _players(config))
    return override(config, {"env.num_envs": count, "shards": 1, "half_batches": False}), policy


def _players(config: Config) -> int:
    return getattr(config.env, "players", None) or build_env(config).players


def _facts(config: Config, recorder: Recorder) -> DatasetSpec:
    row = jax.eval_shape(lambda key: recorder.step(recorder.reset(key))[1], jax.random.key(0))
    spec = recorder.env.action_spec
    return DatasetSpec(
        game=config.env.id,
        shapes={name: x.shape[1:] for name, x in row.items()},
        stack=recorder.stack,
        num_actions=spec.n if isinstance(spec, DiscreteSpec) else None,
        actions=getattr(config.env, "actions", None),
        steps_per_second=recorder.env.steps_per_second,
    )


def _check_usable(dataset: Dataset, asked: Manifest) -> None:
    advice = "choose another folder with --out"
    if dataset.exists():
        saved = dataset.manifest()
        old, new = (flatten(x.recipe | x.facts.model_dump()) for x in (saved, asked))
        old = migrations.recipe(old)
        if odd := [key for key in sorted(old | new) if old.get(key) != new.get(key)]:
            raise InputError(
                f"{dataset.path} holds other data: {odd[0]} is {old.get(odd[0])} there and "
                f"{new.get(odd[0])} here; {advice}"
            )
    elif dataset.path.is_file():
        raise InputError(f"{dataset.path} is a file; {advice}")
    elif others := {x.name for x in dataset.path.glob("*")} - {LOCK, MANIFEST + PARTIAL}:
        raise InputError(f"{dataset.path} holds other files, such as {min(others)}; {advice}")


def _fill(dataset: Dataset, manifest: Manifest, recorder: Recorder) -> None:
    """A dataset that was cut short is played again from its start, and keeps the shards it has."""
    if dataset.exists():
        kept = dataset.manifest().shards
    else:
        kept = []
        dataset.write_manifest(manifest)
    for index, arrays in enumerate(_play(recorder, manifest.recipe)):
        manifest.steps += arrays["game"].size
        if index < len(kept):
            manifest.shards.append(kept[index])
        else:
            manifest.shards.append(dataset.write_shard(index, arrays, manifest.facts.game))
            dataset.write_manifest(manifest)


def _play(recorder: Recorder, recipe: Mapping[str, Any]) -> Iterator[Arrays]:
    """Games are numbered in the order in which they begin."""
    count, players = recorder.env.num_envs, recorder.env.players
    length, games, rows = recipe["steps"] // count, np.arange(count // players), []
    step = jax.jit(recorder.step)
    with held_signals() as stop, progress_bar("collecting") as bar:
        carry = recorder.reset(jax.random.key(recipe["seed"]))
        try:
            for done in range(1, length + 1):
                stop.check()
                with original_errors():
                    carry, row = step(carry)
                    rows.append(jax.tree.map(np.array, row) | {"game": games.repeat(players)})
                over = rows[-1]["game_over"][::players]
                games = np.where(over, games.max() + over.cumsum(), games)
                if len(rows) == SHARD_STEPS or done == length:
                    yield {name: np.stack([row[name] for row in rows]) for name in rows[0]}
                    rows = []
                bar.show(done * count, length * count)
        finally:
            recorder.close(carry)
