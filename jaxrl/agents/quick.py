"""DQN with the parts that help it to learn from few steps with little arithmetic.

- Values are a histogram, trained as a classification.
- The network is reset now and then, and returns begin long and myopic after each reset.
- The target network is an average of the weights, and it also acts.
- Actions are drawn by a softmax of their values, and random ones are held for a while.
"""

from functools import partial
from typing import Annotated

from pydantic import Field

from jaxrl.agents.common.exploration import SoftmaxSettings, by_softmax
from jaxrl.agents.common.histograms import Histogram
from jaxrl.agents.common.parts import Parts
from jaxrl.agents.common.resets import ResetSettings, with_resets
from jaxrl.agents.common.value_based import q_head, value_agent
from jaxrl.agents.dqn import DQNSettings, q_learning_loss
from jaxrl.core.settings import Config
from jaxrl.core.types import Agent, Env
from jaxrl.core.values import Fraction, Real, Size, Unrolled
from jaxrl.networks.trunk import with_head


class QuickSettings(DQNSettings, ResetSettings, SoftmaxSettings):
    atoms: Annotated[Size, Field(ge=2)] = 51
    """Bins of the histogram of values."""
    max_value: Real = 100.0
    """The highest value that it can hold."""
    n_step: Unrolled = 10
    target_period: Size = 1
    tau: Fraction = 0.02
    act_by_target: bool = True

    def unused_keys(self) -> dict[str, str]:
        unused = super().unused_keys() | {"agent.priority_by": "agent.name"}
        del unused["agent.advantage_learning"]  # A histogram's target is one number, unlike C51's.
        return unused


def make(config: Config[QuickSettings], env: Env, parts: Parts) -> Agent:
    settings = config.agent
    histogram = Histogram(settings.min_value, settings.max_value, settings.atoms)
    parts = parts.or_else(
        network=with_head(config, env, q_head(config, env, settings.atoms)),
        loss=partial(q_learning_loss, settings, histogram=histogram),
        q_values=histogram.values,
    )
    return value_agent(config, env, with_resets(config, parts), by_softmax(settings))
