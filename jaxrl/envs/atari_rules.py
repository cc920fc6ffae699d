"""The rules of an Atari game: the standard protocols, and the settings that change them."""

from typing import Annotated, Any, ClassVar, Literal, NamedTuple

from pydantic import Field

from jaxrl.core.values import Integer, OptionalFraction, Size
from jaxrl.envs.host.pools import PoolSettings

FRAME_SKIP, MAX_GAME_FRAMES = 4, 108_000

Switch = bool | None
Variant = Annotated[Integer, Field(ge=0, le=255)] | None


class Rules(NamedTuple):
    repeat_action_probability: float
    noop_max: int
    fire_reset: bool
    episodic_life: bool
    reward_clip: bool = True
    full_action_space: bool = False
    mode: int | None = None
    difficulty: int | None = None
    frame_skip: int = FRAME_SKIP
    max_episode_steps: int | None = None  # None is MAX_GAME_FRAMES.

    def __str__(self) -> str:
        """The nearest protocol, and the changes to it. Equal rules have equal names."""

        def changes(protocol: str) -> list[str]:
            values = zip(self._fields, self, PROTOCOLS[protocol], strict=True)
            return [f"{key}={own}".lower() for key, own, usual in values if own != usual]

        nearest = min(PROTOCOLS, key=lambda protocol: len(changes(protocol)))
        return " ".join([nearest, *changes(nearest)])

    def pool_options(self) -> dict[str, Any]:
        """As envpool takes them. It is left to give raw rewards."""
        return {
            "repeat_action_probability": self.repeat_action_probability,
            "noop_max": max(self.noop_max, 1),  # There 1 is no random start, and 0 is undefined.
            "use_fire_reset": self.fire_reset,
            "episodic_life": self.episodic_life,
            "frame_skip": self.frame_skip,
            "max_episode_steps": self.max_episode_steps or MAX_GAME_FRAMES // self.frame_skip,
        } | self.variant()

    def variant(self) -> dict[str, Any]:
        """The options that decide which actions a game has, and that it may refuse."""
        options = {"mode": self.mode, "difficulty": self.difficulty}
        chosen = {key: value for key, value in options.items() if value is not None}
        return chosen | ({"full_action_space": True} if self.full_action_space else {})


PROTOCOLS = {
    # Mnih et al. 2015, with the FIRE at each reset that OpenAI Baselines added.
    "classic": Rules(0.0, noop_max=30, fire_reset=True, episodic_life=True),
    # Kaiser et al. 2020, as the published runs of the benchmark play it.
    "atari100k": Rules(0.0, noop_max=30, fire_reset=False, episodic_life=True),
    # Machado et al. 2018.
    "sticky": Rules(0.25, noop_max=0, fire_reset=False, episodic_life=False),
}


class RuleSettings(PoolSettings):
    training_keys: ClassVar[tuple[str, ...]] = ("reward_clip",)

    protocol: Literal["classic", "sticky", "atari100k"] = "classic"
    """The rules: classic has random starts and ends an episode with each life; sticky
    repeats a quarter of the actions; atari100k is classic without FIRE at a reset."""
    repeat_action_probability: OptionalFraction = None
    """The chance that a frame repeats the last frame's action; the protocol's, if unset."""
    noop_max: Annotated[Integer, Field(ge=0, le=1_000)] | None = None
    """A game begins with up to this many idle frames; the protocol's, if unset."""
    fire_reset: Switch = None
    """Whether FIRE is pressed at each reset; the protocol's, if unset."""
    episodic_life: Switch = None
    """Whether a lost life ends the learner's episode; the protocol's, if unset."""
    reward_clip: Switch = None
    """Whether the learner is paid only the sign of a reward, as it is if unset."""
    full_action_space: Switch = None
    """With true, all 18 actions in place of the game's own."""
    mode: Variant = None
    """The game's variant, as the console's select switch numbers it; the usual one, if unset."""
    difficulty: Variant = None
    """The setting of the console's difficulty switches; the usual one, if unset."""
    frame_skip: Annotated[Size, Field(le=1_000)] | None = None
    """Frames for which each action is held; 4, if unset."""
    max_episode_steps: Size | None = None
    """Steps after which a game is cut short; 108,000 frames, if unset."""

    @property
    def rules(self) -> Rules:
        chosen = {key: x for key in Rules._fields if (x := getattr(self, key)) is not None}
        rules = PROTOCOLS[self.protocol]._replace(**chosen)
        if rules.max_episode_steps == MAX_GAME_FRAMES // rules.frame_skip:
            return rules._replace(max_episode_steps=None)
        return rules
