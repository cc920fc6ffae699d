"""The settings that every run has. Agents, environments and torsos add their own by subclass."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable
from decimal import Decimal
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PrivateAttr,
    SerializeAsAny,
    model_validator,
)

MAX_SEEDS = 100_000
_SUFFIXES = {"": 1, "k": 10**3, "m": 10**6, "b": 10**9}


def _no_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("should be a number")
    return value


def _read_count(value: Any) -> Any:
    """Reads 1e7, 10_000_000, "10M" and "500k"."""
    if isinstance(value, str):
        pattern = r"([+-]?\d+\.?\d*(?:e[+-]?\d\d?)?)\s*([kmb]?)"
        if match := re.fullmatch(pattern, value.strip().lower().replace("_", "")):
            return Decimal(match[1]) * _SUFFIXES[match[2]]
    return _no_boolean(value)


def _read_list(value: Any) -> Any:
    """Reads 64, "64,64" and "[64, 64]"."""
    if isinstance(value, str):
        inside = value.strip().strip("[]()").strip().removesuffix(",")
        return [item.strip() for item in inside.split(",")] if inside else []
    if hasattr(value, "tolist"):
        value = value.tolist()
    return [value] if isinstance(value, int | float) else value


def _read_seeds(value: Any) -> Any:
    """Reads a list whose items may be ranges, such as "0-9"."""
    value = _read_list(value)
    if not isinstance(value, list | tuple):
        return value
    seeds: list[Any] = []
    for item in value:
        if isinstance(item, str) and (ends := re.fullmatch(r"(\d+)\s*-\s*(\d+)", item)):
            low, high = int(ends[1]), int(ends[2])
            if not 0 <= high - low < MAX_SEEDS:
                raise ValueError(f"the range {item} should rise, by less than {MAX_SEEDS}")
            seeds += range(low, high + 1)
        else:
            seeds.append(item)
    return seeds


def _distinct(items: tuple[Any, ...]) -> tuple[Any, ...]:
    if not items:
        raise ValueError("should not be empty")
    item, times = Counter(items).most_common(1)[0]
    if times > 1:
        raise ValueError(f"{item} is repeated")
    return items


def _read_none(value: Any) -> Any:
    """TOML has no null, so the word stands for it."""
    return None if isinstance(value, str) and value.lower() in ("none", "null", "") else value


def _printable(text: str) -> str:
    if any(unicodedata.category(letter) in ("Cc", "Cs") for letter in text):
        raise ValueError("should be printable text")
    return text


Integer = Annotated[int, Field(lt=2**63), BeforeValidator(_read_count)]
Count = Annotated[int, Field(ge=1, lt=2**63), BeforeValidator(_read_count)]
Size = Annotated[int, Field(ge=1, lt=2**31), BeforeValidator(_read_count)]
Index = Annotated[int, Field(ge=0, lt=2**32), BeforeValidator(_read_count)]
Real = Annotated[float, BeforeValidator(_no_boolean)]
Positive = Annotated[float, Field(gt=0), BeforeValidator(_no_boolean)]
NonNegative = Annotated[float, Field(ge=0), BeforeValidator(_no_boolean)]
Fraction = Annotated[float, Field(ge=0, le=1), BeforeValidator(_no_boolean)]
Seeds = Annotated[tuple[Index, ...], BeforeValidator(_read_seeds), AfterValidator(_distinct)]
Name = Annotated[str, Field(min_length=1), AfterValidator(_printable)]
AS_LIST = BeforeValidator(_read_list)
DISTINCT = AfterValidator(_distinct)
OR_NONE = BeforeValidator(_read_none)
OptionalName = Annotated[Name | None, OR_NONE]
OptionalNames = Annotated[Annotated[tuple[Name, ...], AS_LIST, DISTINCT] | None, OR_NONE]
OptionalPositive = Annotated[Positive | None, OR_NONE]
OptionalNonNegative = Annotated[NonNegative | None, OR_NONE]
OptionalFraction = Annotated[Fraction | None, OR_NONE]


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    def unread(self) -> dict[str, str]:
        """The dotted keys that these settings ignore, each with the key that is the cause."""
        return {}


class EnvSettings(Settings):
    id: str
    num_envs: Size = 8

    def for_evaluation(self) -> Self:
        """Where some levels or scenes are kept from training, the settings that play those."""
        return self


class AgentSettings(Settings):
    name: str
    learning_rate: NonNegative = 2.5e-4
    gamma: Fraction = 0.99
    rollout_length: Size = 128
    normalize_rewards: bool = False
    independent: bool = False
    skills: OptionalNames = None
    decide_every: Size = 4
    rule: OptionalNames = None
    code_size: Annotated[Size | None, OR_NONE] = None
    train_skills: bool = False
    imitate: OptionalName = None
    expert_episodes: Size = 10
    critic_steps: Size = 5
    critic_penalty: NonNegative = 10.0

    def unread(self) -> dict[str, str]:
        options = {
            "skills": ("decide_every", "rule", "code_size", "train_skills"),
            "imitate": ("expert_episodes", "critic_steps", "critic_penalty"),
        }
        unset = [cause for cause in options if not getattr(self, cause)]
        return {f"agent.{key}": f"agent.{cause}" for cause in unset for key in options[cause]}


class NetworkSettings(Settings):
    torso: str
    memory: Literal["none", "lstm", "lnlstm"] = "none"
    shared: bool = True
    normalize_observations: bool = False
    freeze_torso: bool = False
    observes: OptionalNames = None


class RunSettings(Settings):
    """What training an agent and fitting a model have in common."""

    label: Name = "run"
    seeds: Seeds = (0,)
    total_steps: Count = 1_000_000
    deterministic: bool = True
    log_every: Count = 10_000
    eval_every: Annotated[Integer, Field(ge=0)] = 0
    checkpoint_every: Count = 250_000
    checkpoint_seconds: Positive = 300.0
    keep_checkpoints: Count = 3
    wandb_project: OptionalName = None

    # The `env=`, `agent=` and `network=` arguments. They are code, so no file holds them.
    _factories: dict[str, Callable[..., Any]] = PrivateAttr(default_factory=dict)
    # The preset or file that this was read from, which names the default folder.
    _source: str = PrivateAttr(default="run")

    @property
    def steps_per_update(self) -> int:
        raise NotImplementedError

    @property
    def title(self) -> str:
        return self.label

    @property
    def num_updates(self) -> int:
        return -(-self.total_steps // self.steps_per_update)

    def flat(self, **dump_options: Any) -> dict[str, Any]:
        """The settings by dotted key."""
        return flatten(self.model_dump(**dump_options))

    def replace(self, values: dict[str, Any]) -> Self:
        """A copy with these dotted keys changed, unchecked, so that they may be traced."""
        config = self
        for key, value in values.items():
            section, _, name = key.rpartition(".")
            if section:
                name, value = section, getattr(config, section).model_copy(update={name: value})
            config = config.model_copy(update={name: value})
        return config


class Config(RunSettings):
    """Every setting of a run, checked. Make one with `load_config`."""

    target_return: Annotated[Real | None, OR_NONE] = None
    init_from: OptionalName = None
    shards: Size = 1
    half_batches: bool = False
    lag: Annotated[Integer, Field(ge=0, le=1)] = 0
    eval_episodes: Size = 10
    env: SerializeAsAny[EnvSettings]
    agent: SerializeAsAny[AgentSettings]
    network: SerializeAsAny[NetworkSettings]

    # What `runs.borrowing` loaded from the runs that the settings name.
    _players: dict[str, Any] = PrivateAttr(default_factory=dict)
    _teacher: Any = PrivateAttr(default=None)
    _skills: list[Any] = PrivateAttr(default_factory=list)
    _expert: Any = PrivateAttr(default=None)
    _world: Any = PrivateAttr(default=None)
    _first_weights: Any = PrivateAttr(default=None)

    @model_validator(mode="after")
    def _environments_divide(self) -> "Config":
        if self.env.num_envs % self.env_parts:
            halves = " x 2 for half_batches" * self.half_batches
            raise ValueError(
                f"env.num_envs = {self.env.num_envs} should be a multiple of {self.env_parts} "
                f"(shards = {self.shards}{halves})"
            )
        return self

    def unread(self) -> dict[str, str]:
        frozen = {} if self.init_from else {"network.freeze_torso": "init_from"}
        return self.env.unread() | self.agent.unread() | frozen

    @property
    def env_parts(self) -> int:
        return self.shards * (2 if self.half_batches else 1)

    @property
    def steps_per_update(self) -> int:
        return self.env.num_envs * self.agent.rollout_length

    @property
    def title(self) -> str:
        return f"{self.label} on {self.env.id}"


def flatten(tables: dict[str, Any]) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in tables.items():
        if isinstance(value, dict):
            flat |= {f"{key}.{inner}": item for inner, item in flatten(value).items()}
        else:
            flat[key] = value
    return flat
