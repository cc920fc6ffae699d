"""What a Gymnasium environment's wrappers mean for its scores."""

from collections.abc import Iterator
from typing import Any, SupportsFloat

import gymnasium
from gymnasium.wrappers import RecordEpisodeStatistics

from jaxrl.core.errors import InputError


def _wrappers(env: gymnasium.Env) -> Iterator[gymnasium.Wrapper]:
    """From the outside in."""
    while isinstance(env, gymnasium.Wrapper):
        yield env
        env = env.env


def check_no_statistics(env: gymnasium.Env) -> None:
    """No checkpoint holds a wrapper's statistics, so each new environment would begin without."""
    for wrapper in _wrappers(env):
        running = any(type(x).__name__ == "RunningMeanStd" for x in vars(wrapper).values())
        if running and getattr(type(wrapper), "update_running_mean", None) is not None:
            running = wrapper.update_running_mean  # type: ignore[attr-defined]
        if running:
            name = type(wrapper).__name__
            key = "agent.normalize_rewards" if "Rew" in name else "network.normalize_observations"
            raise InputError(
                f"{name} keeps statistics that evaluation and resuming would lack; "
                f"take it off, and set {key}=true"
            )


class Score(gymnasium.Wrapper):
    """Adds up the rewards that pass it, until they are taken."""

    total = 0.0

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        result = self.env.step(action)
        self.total += float(result[1])
        return result

    def take(self) -> float:
        total, self.total = self.total, 0.0
        return total


def tap_score(env: gymnasium.Env) -> Score | None:
    """Listens beneath the wrappers that change the learner's rewards, if there are any.

    Those inside a RecordEpisodeStatistics are part of the game, since that is where it is scored.
    """
    innermost = None
    for wrapper in _wrappers(env):
        if isinstance(wrapper, RecordEpisodeStatistics):
            break
        if isinstance(wrapper, gymnasium.RewardWrapper | gymnasium.wrappers.NormalizeReward):
            innermost = wrapper
    if innermost is None:
        return None
    innermost.env = score = Score(innermost.env)
    return score
