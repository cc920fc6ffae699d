"""The games that a run plays at each `eval_every`, apart from its training."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from jaxrl.agents import build_agent
from jaxrl.core.extension import Hooks
from jaxrl.core.settings import Config
from jaxrl.core.types import TrainState
from jaxrl.envs import build_env
from jaxrl.runs.policies.policy import Policy
from jaxrl.training.evaluation import Episode, Evaluator, Spectator
from jaxrl.training.loop import EVALUATION, stream


class Evaluation(NamedTuple):
    episodes: list[Episode]
    validations: dict[str, tuple[list[Any], dict[str, float]]]  # Rows and scalars, by table.


class RunEvaluator:
    def __init__(self, config: Config, hooks: Sequence[Hooks]) -> None:
        self.config, self.agent = config, build_agent(config, build_env(config), hooks)
        self.evaluator = Evaluator(config, self.agent, config.eval_episodes)
        validations = (x.validation for x in hooks if x.validation)
        self.validators = {x.table: x.make(config, self.agent) for x in validations}

    def evaluate(self, state: TrainState, step: int, spectator: Spectator) -> Evaluation:
        policy = Policy(self.config, self.agent, self.agent.policy(state.agent), step)
        key = stream(state.key, EVALUATION, state.updates)
        more = {table: play(policy, key, spectator) for table, play in self.validators.items()}
        return Evaluation(self.evaluator.play(policy.weights, key, spectator), more)
