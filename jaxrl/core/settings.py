"""The settings that every run has. Agents, environments and torsos add their own by subclass.

The string under a key is its description, which `jaxrl show`, `help` and the docs all print.
"""

import ast
import functools
import inspect
import textwrap
from collections.abc import Callable
from itertools import pairwise
from typing import (
    TYPE_CHECKING,
    Annotated,
    Any,
    ClassVar,
    Generic,
    Literal,
    NamedTuple,
    Self,
    get_args,
)

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    PrivateAttr,
    SerializeAsAny,
    ValidationInfo,
    create_model,
    field_validator,
    model_validator,
)
from typing_extensions import TypeVar

from jaxrl.core.values import (
    Count,
    Fraction,
    Integer,
    Name,
    NonNegative,
    OptionalName,
    OptionalNames,
    Positive,
    Real,
    Seeds,
    Size,
)

Factory = Callable[..., Any]


if TYPE_CHECKING:
    from pydantic._internal._model_construction import ModelMetaclass
else:
    ModelMetaclass = type(BaseModel)


class _SettingsType(ModelMetaclass):
    @property
    def __doc__(cls) -> str:  # type: ignore[override]
        """With the keys, for `help`."""
        main: Any = vars(cls).get("_main", cls)  # Without the keys of extensions.
        lines = [inspect.cleandoc(vars(main).get("__doc__") or ""), ""]
        for key, field in main.model_fields.items():
            lines.append(key if field.is_required() else f"{key} = {field.default!r}")
            lines.append(textwrap.indent(textwrap.fill(main.describe(key), 84), "    "))
        return "\n".join(lines).strip()

    # Pydantic's signature, with every key's validators, would fill the first screen of `help`.
    __signature__ = property(lambda cls: inspect.Signature(), lambda cls, signature: None)


@functools.cache
def _strings_under_keys(cls: type) -> dict[str, str]:
    """Pydantic can read these too, but only as a class is made, which slows each start by 3 s."""
    try:
        [definition] = ast.parse(textwrap.dedent(inspect.getsource(cls))).body
    except (OSError, TypeError):  # It was made at a prompt, or by a function.
        return {}
    return {
        ast.unparse(key.target): str(text.value.value)
        for key, text in pairwise(definition.body)  # type: ignore[attr-defined]
        if isinstance(key, ast.AnnAssign)
        and isinstance(text, ast.Expr)
        and isinstance(text.value, ast.Constant)
    }


class Settings(BaseModel, metaclass=_SettingsType):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    @field_validator("*", mode="before")
    @classmethod
    def _read_none(cls, value: Any, info: ValidationInfo) -> Any:
        """TOML has no null, so the word stands for it in any key that may be unset."""
        if isinstance(value, str) and value.lower() in ("none", "null", ""):
            kinds = get_args(cls.model_fields[str(info.field_name)].annotation)
            return None if type(None) in kinds else value
        return value

    @classmethod
    def describe(cls, key: str) -> str:
        """A class that only changes a key's default keeps the description."""
        for owner in (x for x in cls.__mro__ if key in inspect.get_annotations(x)):
            if text := cls.model_fields[key].description or _strings_under_keys(owner).get(key):
                return " ".join(text.split())
        return ""

    def written(self) -> dict[str, Any]:
        """As a file holds them. An unset key is left out only where that reads back as unset."""
        values = self.model_dump(mode="json")
        for key, field in type(self).model_fields.items():
            if isinstance(table := getattr(self, key), Settings):
                values[key] = table.written()
            elif values[key] is None and field.default is not None:
                values[key] = "none"
        return {key: value for key, value in values.items() if value is not None}

    def unused_keys(self) -> dict[str, str]:
        """The dotted keys that these settings ignore, each with the key that is the cause."""
        return {}

    def outside_keys(self) -> dict[str, Any]:
        """The dotted keys that may name a user's files, each with what a saved policy has there."""
        return {}


class EnvSettings(Settings):
    """The [env] table of a config."""

    id: str
    """The game or task, such as Pong-v5, CartPole-v1 or gymnasium:NAME."""
    num_envs: Size = 8
    """Environments for each seed."""

    # Keys that no evaluation reads. A subclass names only those that it adds.
    training_keys: ClassVar[tuple[str, ...]] = ("num_envs",)

    # False where nobody will ask for pictures, so that a game need not load what draws them.
    _shown: bool = PrivateAttr(default=True)

    def unshown(self) -> Self:
        settings = self.model_copy()
        settings._shown = False
        return settings

    def for_evaluation(self) -> Self:
        """Where some levels or scenes are kept from training, the settings that play those."""
        return self


class AgentSettings(Settings):
    """The [agent] table of a config."""

    name: str
    """The algorithm."""
    learning_rate: NonNegative = 2.5e-4
    """The optimiser's step size, at its highest."""
    gamma: Fraction = 0.99
    """The discount."""
    rollout_length: Size = 128
    """Steps of each environment between updates."""
    normalize_rewards: bool = False
    """Divide rewards by the running deviation of their discounted sum."""


class NetworkSettings(Settings):
    """The [network] table of a config."""

    # In standardising an image, each pixel's variance gains this share of the mean pixel's.
    pooled_variance: ClassVar[float] = 0.0

    torso: str
    """The layers from an observation to its features, such as mlp, nature, small or impala."""
    memory: Literal["none", "lstm", "lnlstm"] = "none"
    """An LSTM after the torso, or one with layer norm."""
    shared: bool = True
    """Whether actor and critic share the torso and the memory."""
    normalize_observations: bool = False
    """Standardise each number of an observation by its running mean and deviation."""
    observes: OptionalNames = None
    """The parts of a dictionary observation that the network sees; all, if unset."""


class Factories(NamedTuple):
    """Code that takes the place of what the settings name. No file holds it."""

    env: Factory | None = None
    agent: Factory | None = None
    network: Factory | None = None
    optimizer: Factory | None = None
    wrap_network: Factory | None = None  # An extension's change to each of an agent's networks.


class Origin(NamedTuple):
    """Where a config came from."""

    name: str = "run"  # Of the preset or file, which names the default folder.
    asked: frozenset[str] = frozenset()  # The keys that the user set, and no preset.


class RunSettings(Settings):
    """What every kind of run has."""

    label: Name = "run"
    """The run's name in plots and reports. By default it is the preset's, with any other
    agent.name in place of the preset's own."""
    seeds: Seeds = (0,)
    """The training seeds, such as 0,1,2 or 0-9."""
    total_steps: Count = 1_000_000
    """Agent steps for each seed, over all its environments, reset steps included. It is rounded
    up to whole updates, and `jaxrl resume` may raise it."""
    deterministic: bool = True
    """Ask XLA for GPU kernels that repeat."""
    log_every: Count = 10_000
    """Steps between rows of metrics.csv."""
    eval_every: Annotated[Integer, Field(ge=0)] = 0
    """Steps between evaluations; 0 is never. A run that evaluates also does so at its end, and its
    best checkpoint is the best in evaluation."""
    checkpoint_every: Count = 250_000
    """Save after this many steps."""
    checkpoint_seconds: Positive = 300.0
    """Save after this many seconds, too."""
    keep_checkpoints: Count = 3
    """How many checkpoints to keep beside the best."""
    wandb_project: OptionalName = None
    """Also log to this Weights & Biases project."""

    # These change what an evaluation scores.
    evaluation_keys: ClassVar[frozenset[str]] = frozenset(
        {"eval_max_steps", "agent.evaluation_epsilon", "agent.greedy_evaluation"}
    )
    # These never change the trained weights, and so may differ when a run is resumed.
    free_keys: ClassVar[frozenset[str]] = evaluation_keys | frozenset(
        {
            "label",
            "log_every",
            "eval_every",
            "eval_starts",
            "eval_episodes",
            "checkpoint_every",
            "checkpoint_seconds",
            "keep_checkpoints",
            "wandb_project",
            "env.threads",
            "env.processes",
        }
    )

    _factories: Factories = PrivateAttr(default=Factories())
    _origin: Origin = PrivateAttr(default=Origin())

    @property
    def factories(self) -> Factories:
        return self._factories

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

    def with_factories(self, **factories: Factory | None) -> Self:
        """A copy that uses those of the factories that are not None."""
        config = self.model_copy()
        config._factories = self._factories._replace(**{k: f for k, f in factories.items() if f})
        return config


AgentT = TypeVar("AgentT", bound=AgentSettings, default=AgentSettings, covariant=True)


class Config(RunSettings, Generic[AgentT]):
    """Every setting of a run, checked and frozen. Make one with `load_config`.

    As an annotation, `Config[DQNSettings]` gives the type of its `agent`.
    """

    target_return: Real | None = None
    """Stop once each seed has had 20 episodes in a row that average this. make_train ignores it."""
    target_by: Literal["training", "evaluation"] = "training"
    """With evaluation, the run stops only once an evaluation of each seed averages the target."""
    eval_starts: Annotated[Integer, Field(ge=0)] = 0
    """Evaluations before this step are skipped, but for the one at the run's end."""
    shards: Size = 1
    """Parts that an agent's environments are cut into, to split it across devices."""
    half_batches: bool = False
    """Choose the actions of half the environments while the other half steps."""
    lag: Annotated[Integer, Field(ge=0, le=1)] = 0
    """With 1, learn from a rollout while the emulators take the last step of the next."""
    eval_episodes: Annotated[Size, Field(le=10**6)] = 10
    """Episodes in each evaluation."""
    eval_max_steps: Size | None = None
    """Evaluation cuts an episode that lasts this long, and counts its score so far. If unset, an
    episode that outlasts 108,000 steps is an error. No Atari game does."""
    env: SerializeAsAny[EnvSettings]
    """The environment's settings."""
    agent: SerializeAsAny[AgentT]
    """The algorithm's settings."""
    network: SerializeAsAny[NetworkSettings]
    """The network's settings."""

    @model_validator(mode="after")
    def _environments_divide(self) -> Self:
        if self.env.num_envs % self.env_parts:
            halves = " x 2 for half_batches" * self.half_batches
            raise ValueError(
                f"env.num_envs = {self.env.num_envs} should be a multiple of {self.env_parts} "
                f"(shards = {self.shards}{halves})"
            )
        return self

    @model_validator(mode="after")
    def _target_is_evaluated(self) -> Self:
        if (
            self.target_by == "evaluation"
            and self.target_return is not None
            and not self.eval_every
        ):
            raise ValueError("target_by = evaluation needs an eval_every above 0")
        return self

    def unused_keys(self) -> dict[str, str]:
        no_target = {"target_by": "target_return"} if self.target_return is None else {}
        tables = self.env.unused_keys() | self.agent.unused_keys() | self.network.unused_keys()
        return tables | no_target

    def outside_keys(self) -> dict[str, Any]:
        tables = self.env.outside_keys() | self.agent.outside_keys() | self.network.outside_keys()
        return tables | {"wandb_project": None}

    @property
    def env_parts(self) -> int:
        return self.shards * (2 if self.half_batches else 1)

    @property
    def steps_per_update(self) -> int:
        return self.env.num_envs * self.agent.rollout_length

    @property
    def title(self) -> str:
        return f"{self.label} on {self.env.id}"


@functools.cache
def combine(main: type[Settings], *added: type[Settings]) -> Any:
    """A class with the keys of all. Each of `added` is a subclass of one of the main's bases."""
    if not added:
        return main
    # Pydantic takes a key's default from the first base that has the key.
    bases = sorted(added, key=lambda cls: -len(cls.__mro__))
    if not any(issubclass(cls, main) for cls in added):
        bases.insert(0, main)
    combined = create_model(main.__name__, __base__=tuple(bases), __module__=main.__module__)
    combined._main = main  # type: ignore[attr-defined]
    # No module has this class, so pickle is told how to make it again.
    combined.__reduce__ = lambda self: (_blank, (main, *added), self.__getstate__())  # type: ignore[method-assign]
    return combined


def _blank(*classes: type[Settings]) -> Settings:
    return object.__new__(combine(*classes))


def flatten(tables: dict[str, Any]) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in tables.items():
        if isinstance(value, dict):
            flat |= {f"{key}.{inner}": item for inner, item in flatten(value).items()}
        else:
            flat[key] = value
    return flat
