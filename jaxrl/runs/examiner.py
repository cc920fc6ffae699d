"""The games that a run plays at each `eval_every`, apart from its training."""

from typing import NamedTuple

import jax

from jaxrl.agents import build_agent
from jaxrl.envs import build_env, duel
from jaxrl.evaluation import Episode, Evaluator, Policy, Spectator
from jaxrl.matches import Match, Player, Result, built_in_player, trained_player
from jaxrl.settings import Config
from jaxrl.training import EVALUATION, stream
from jaxrl.types import TrainState


class Exam(NamedTuple):
    episodes: list[Episode]
    validation: dict[str, list[Result]]  # By opponent: on the left, and on the right.


class Examiner:
    """Self-play is also validated against the built-in players and the pool's saved runs."""

    def __init__(self, config: Config, pool: dict[str, Player]) -> None:
        self.config, self.agent = config, build_agent(config, build_env(config))
        self.evaluator = Evaluator(config, self.agent, config.eval_episodes)
        self.matches = {}
        if duel.has_pool(config.env):
            opponents = {name: built_in_player(name) for name in duel.BUILT_IN} | pool
            learner = trained_player(config, self.agent)
            for name, opponent in opponents.items():
                self.matches[name] = Match(learner, opponent, config.eval_episodes)

    def examine(self, state: TrainState, step: int, spectator: Spectator) -> Exam:
        policy = Policy(self.config, self.agent, self.agent.policy(state.agent), step)
        key = stream(state.key, EVALUATION, state.updates)
        validation = {
            name: match.play(jax.random.fold_in(key, 2 + index), spectator, policy.weights)
            for index, (name, match) in enumerate(self.matches.items())
        }
        return Exam(self.evaluator.play(policy, key, spectator), validation)
