"""A Gymnasium environment of your own, with dictionary observations: walk to the goal.

jaxrl train ppo/cartpole env.id=gymnasium:Gridworld-v0 --plugin examples/gridworld.py
"""

from typing import Any, ClassVar

import gymnasium
import numpy as np
from gymnasium import spaces

SIZE = 5
MOVES = np.array([(-1, 0), (1, 0), (0, -1), (0, 1)])


class Gridworld(gymnasium.Env):
    """The goal is worth 1, and each step that does not reach it costs 0.01."""

    metadata: ClassVar = {"render_modes": ["rgb_array"], "render_fps": 4}  # type: ignore[misc]

    def __init__(self, render_mode: str | None = None) -> None:
        self.render_mode = render_mode
        place = spaces.Box(-1, 1, (2,))
        self.observation_space = spaces.Dict(agent=place, goal=place)
        self.action_space = spaces.Discrete(len(MOVES))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict]:
        super().reset(seed=seed)  # With all its chance from np_random, it resumes exactly.
        cells = self.np_random.choice(SIZE**2, 2, replace=False)
        self.agent, self.goal = np.transpose(np.divmod(cells, SIZE))
        return self._observe(), {}

    def step(self, action: int) -> tuple[Any, float, bool, bool, dict]:
        self.agent = np.clip(self.agent + MOVES[action], 0, SIZE - 1)
        arrived = np.array_equal(self.agent, self.goal)
        return self._observe(), 1.0 if arrived else -0.01, arrived, False, {}

    def _observe(self) -> dict[str, np.ndarray]:
        places = {"agent": self.agent, "goal": self.goal}
        return {name: (2 * x / (SIZE - 1) - 1).astype(np.float32) for name, x in places.items()}

    def render(self) -> Any:
        screen = np.zeros((SIZE, SIZE, 3), np.uint8)
        screen[*self.goal], screen[*self.agent] = (0, 200, 0), (255, 255, 255)
        return screen.repeat(32, 0).repeat(32, 1)


gymnasium.register("Gridworld-v0", Gridworld, max_episode_steps=20)  # type: ignore[arg-type]
