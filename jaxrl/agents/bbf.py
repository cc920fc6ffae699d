"""BBF (Schwarzer et al. 2023): SPR with resets, shortening returns, and a target that acts."""

from jaxrl.agents import spr
from jaxrl.agents.common.parts import Parts
from jaxrl.agents.common.resets import ResetSettings, with_resets
from jaxrl.core.settings import Config
from jaxrl.core.types import Agent, Env
from jaxrl.core.values import Count, Fraction, Size, Unrolled


class BBFSettings(spr.SPRSettings, ResetSettings):
    gamma: Fraction = 0.997
    n_step: Unrolled = 10
    horizon_steps: Count = 5_000
    tau: Fraction = 0.005
    act_by_target: bool = True
    hidden_size: Size = 2_048


def make(config: Config[BBFSettings], env: Env, parts: Parts) -> Agent:
    return spr.make(config, env, with_resets(config, parts))
