"""Trains the largest agents on Pong, scaled down until each takes minutes on a core.

python -m benchmarks.learning.small_forms [PRESET...] --seed 1

Random play scores -20.7. These agents explore for longer than quick/pong does.
"""

import argparse
import tempfile
from pathlib import Path

from benchmarks.common import describe_machine
from benchmarks.learning.presets import HEADER, measure

PONG = (
    "env.id=Pong env.actions=0,2,3 env.frame_size=42 env.num_envs=8 eval_every=0 log_every=4000 "
    "network.normalize_observations=true agent.learning_rate=1e-3 agent.gamma=0.98 "
    "agent.epsilon_steps=60k agent.epsilon_end=0.01"
)
SPR = (
    "total_steps=160k network.torso=tiny agent.gradient_steps=1 agent.hidden_size=128 "
    "agent.jumps=2 agent.prediction_coef=1 agent.atoms=21 agent.min_value=-2 agent.max_value=2 "
    "agent.augment_shift=0 agent.adam_epsilon=1e-5"
)
SMALL_FORMS = {
    "spr/atari100k": f"{SPR} agent.n_step=6 agent.initial_noise=0.1",
    "bbf/atari100k": f"{SPR} agent.resets=30k agent.tau=0.05 agent.final_n_step=6",
    "btr/atari": (
        "total_steps=140k network.torso=tiny env.protocol=classic agent.buffer_size=100k "
        "agent.learning_starts=5k agent.batch_size=32 agent.target_period=100 agent.n_step=6 "
        "agent.hidden_size=128 agent.initial_noise=0.1"
    ),
    "pqn/atari-hadamax": (
        "total_steps=300k network.filters=8,16,16 network.features=128 agent.q_lambda=0.85 "
        "agent.rollout_length=64 agent.num_minibatches=8"
    ),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("presets", nargs="*", metavar="PRESET", help=", ".join(SMALL_FORMS))
    parser.add_argument("--seed", default="1")
    parser.add_argument("--out", type=Path, help="keep the runs in this folder")
    options = parser.parse_args()
    if unknown := set(options.presets) - SMALL_FORMS.keys():
        parser.error(f"{min(unknown)} has no small form")
    print(describe_machine(), HEADER, sep="\n")
    with tempfile.TemporaryDirectory() as scratch:
        for preset in options.presets or SMALL_FORMS:
            changes = f"{PONG} {SMALL_FORMS[preset]}".split()
            print(measure(preset, changes, options.seed, options.out or Path(scratch)), flush=True)


if __name__ == "__main__":
    main()
