"""Trains the largest agents on Boxing, scaled down until each takes minutes on a core.

python -m benchmarks.learning.small_forms [PRESET...]

Random play scores 0.1, and a human 12.1.
"""

import sys
import tempfile
from pathlib import Path

from benchmarks.common import describe_machine
from benchmarks.learning.presets import HEADER, measure

BOXING = "env.id=Boxing env.num_envs=8 env.frame_size=21 eval_every=0 agent.learning_rate=1e-3"
SPR = (
    "total_steps=40k agent.gradient_steps=1 agent.hidden_size=128 agent.jumps=2 agent.atoms=21 "
    "network.normalize_observations=true"
)
SMALL_FORMS = {
    "spr/atari100k": f"{SPR} network.torso=small agent.n_step=5",
    "bbf/atari100k": f"{SPR} network.width=1 agent.resets=12k agent.tau=0.05 agent.gamma=0.98",
    "btr/atari": (
        "total_steps=40k agent.buffer_size=40k agent.learning_starts=2k agent.batch_size=32 "
        "agent.epsilon_steps=5k agent.target_period=100 agent.gamma=0.98 agent.hidden_size=128 "
        "network.width=1 network.pooled=false network.normalize_observations=true"
    ),
    "pqn/atari-hadamax": (
        "total_steps=50k agent.epsilon_steps=10k agent.num_minibatches=8 agent.gamma=0.98 "
        "network.filters=8,16,16 network.features=128 network.normalize_observations=true"
    ),
}


def main() -> None:
    print(describe_machine(), HEADER, sep="\n")
    with tempfile.TemporaryDirectory() as scratch:
        for preset in sys.argv[1:] or SMALL_FORMS:
            changes = f"{BOXING} {SMALL_FORMS[preset]}".split()
            print(measure(preset, changes, "0", Path(scratch)), flush=True)


if __name__ == "__main__":
    main()
