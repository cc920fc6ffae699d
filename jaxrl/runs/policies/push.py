"""What `jaxrl push` uploads: a policy, a video, and a card with its score and command."""

import json
import shlex
import tempfile
import textwrap
from pathlib import Path
from typing import Any

import numpy as np

from jaxrl.config import load_config
from jaxrl.config.descriptions import as_text
from jaxrl.config.files import presets, to_toml
from jaxrl.core.settings import Config
from jaxrl.envs import build_env
from jaxrl.runs.policies import hub
from jaxrl.runs.policies.assess import assess
from jaxrl.runs.policies.policy import Policy
from jaxrl.runs.policies.saved import SavedPolicy

VIDEO = "replay.mp4"
CARD = """\
---
library_name: jaxrl
pipeline_tag: reinforcement-learning
tags: [deep-reinforcement-learning, {game}]
---

# A policy for jaxrl

{facts}

## Play it

{play}

## Train it

{train}
{remarks}"""


def push(policy: Policy, seed: int | None, repo: str, episodes: int, private: bool) -> str:
    """`seed` is the one that trained it, where that is known."""
    hub.check_target(repo)
    with tempfile.TemporaryDirectory() as scratch:
        policy.save(scratch)
        video = Path(scratch, VIDEO) if build_env(policy.config).render else None
        result = assess({0: policy}, episodes, 0, False, video)
        card = _card(SavedPolicy(scratch), result, seed, repo, bool(video))
        Path(scratch, "README.md").write_text(card, "utf-8")
        return hub.upload(Path(scratch), repo, private)


def _card(saved: SavedPolicy, result: Any, seed: int | None, repo: str, video: bool) -> str:
    """From the saved settings alone, which name no file. The user's words stay in code blocks."""
    config, record, returns = saved.any_config(), saved.record(), result["seeds"]["0"]["returns"]
    assert isinstance(config, Config)
    plugins = [word for module in record.plugins for word in ("--plugin", module)]
    facts = [
        f"game     {config.env.id} {result.get('rules', '')}".strip(),
        f"agent    {config.label}, after {record.step:,} steps",
        f"score    {np.mean(returns):.2f} ± {np.std(returns):.2f} over {len(returns)} episodes",
        f"actions  {result['actions']}",
    ]
    source = f"{hub.PREFIX}{repo}"
    play = shlex.join(["jaxrl", "eval", source, "--episodes", str(len(returns)), *plugins])
    more = [*([] if seed is None else ["--seeds", str(seed)]), *plugins]
    remarks = [f"[One episode]({VIDEO})"] * video
    if others := [*record.left_out, *(f"{kind}=" for kind in record.factories)]:
        remarks.append(f"Its training also had what is not here: `{'`, `'.join(others)}`.")
    return CARD.format(
        game=json.dumps(config.env.id),
        facts=_code("\n".join(facts)),
        play=_code(play),
        train=_code(_command(config, more)),
        remarks="".join(f"\n{remark}\n" for remark in remarks),
    )


def _command(config: Config, more: list[str]) -> str:
    if config.label not in presets():
        command = shlex.join(["jaxrl", "train", "config.toml", *more])
        return f"{command}\n\n# config.toml\n{to_toml(config)}"
    usual, ignored = load_config(config.label).flat(), {"seeds", *config.unused_keys()}
    changed = {k: x for k, x in config.flat().items() if usual.get(k) != x and k not in ignored}
    words = [f"{key}={as_text(value)}" for key, value in changed.items()]
    return shlex.join(["jaxrl", "train", config.label, *words, *more])


def _code(text: str) -> str:
    return textwrap.indent(text.rstrip(), "    ")
