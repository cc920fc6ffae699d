"""A search for PPO's settings with Optuna, which stops the poor trials early.

pip install optuna && python examples/optuna_search.py
"""

import tempfile
from typing import Any

import numpy as np
import optuna

import jaxrl


def objective(trial: optuna.Trial, steps: int = 50_000) -> float:
    settings = {
        "agent.learning_rate": trial.suggest_float("learning_rate", 1e-5, 1e-2, log=True),
        "agent.gae_lambda": trial.suggest_float("gae_lambda", 0.8, 1.0),
    }
    config = jaxrl.load_config("ppo/cartpole", settings | {"total_steps": steps})

    def prune(metrics: dict[str, Any]) -> bool:
        if not np.isnan(metrics["episode_return"]):  # It is NaN where no episode ended.
            trial.report(float(metrics["episode_return"]), metrics["step"])
        return bool(trial.should_prune())

    with tempfile.TemporaryDirectory() as folder:
        if jaxrl.run(config, out=folder, callback=prune)["status"] == "stopped":
            raise optuna.TrialPruned
        return float(jaxrl.evaluate(jaxrl.load_policy(folder), episodes=20).mean())


if __name__ == "__main__":
    pruner = optuna.pruners.MedianPruner(n_startup_trials=3, n_warmup_steps=15_000)
    study = optuna.create_study(direction="maximize", pruner=pruner)
    study.optimize(objective, n_trials=12)
    print(study.best_params)
