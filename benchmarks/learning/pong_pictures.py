"""Looks for Pong's ball and paddles in the pictures of a frame predictor or a generator.

python -m benchmarks.learning.pong_pictures FIT --data DATASET

Of a predictor: how often the ball is in its place after ten steps, in the test games. Of a
generator: how often a sample has two paddles and at most one ball, beside real test frames.
"""

import argparse
from pathlib import Path

import jax
import numpy as np
from scipy import ndimage

import jaxrl
from jaxrl.extensions.offline.data.dataset import Dataset
from jaxrl.extensions.offline.data.windows import Windows
from jaxrl.extensions.offline.models.contract import Batch
from jaxrl.extensions.offline.models.frames import FrameModel
from jaxrl.extensions.offline.models.gan import Generator
from jaxrl.extensions.offline.models.pictures import gather
from jaxrl.extensions.offline.models.positions import PONG, READERS

# In the screen's pixels.
SCREEN, SCORE_ROWS, PADDLE_COLUMNS = np.array([210, 160]), 24, ((16, 20), (140, 144))
OPEN_COLUMNS, NEAR = (26, 134), 3
FAINT = 15  # In grey levels. A ball that is spread over four pixels has about 25.
WATCHED, AHEAD, SAMPLES = 4, 10, 2_048


def court_of(frame: np.ndarray) -> np.ndarray:
    """How far each pixel below the score is from its row's level. A paddle can cover a wall."""
    court = frame[int(np.ceil(SCORE_ROWS * len(frame) / SCREEN[0])) :, :, 0].astype(float)
    return abs(court - np.median(court, 1, keepdims=True))


def columns(frame: np.ndarray, left: int, right: int) -> slice:
    """Those that show any of these columns of the screen."""
    scale = frame.shape[1] / SCREEN[1]
    return slice(int(left * scale), int(np.ceil(right * scale)))


def without_paddles(frame: np.ndarray) -> np.ndarray:
    court = court_of(frame)
    for sides in PADDLE_COLUMNS:
        court[:, columns(frame, *sides)] = 0
    return court


def find_ball(frame: np.ndarray) -> tuple[np.ndarray, float]:
    """The centre of the brightest spot, in the screen's pixels, and its summed brightness."""
    court, reach = without_paddles(frame), max(len(frame) // 42, 1)
    row, column = np.unravel_index(ndimage.gaussian_filter(court, 0.5).argmax(), court.shape)
    rows, across = np.indices(court.shape)
    spot = court * (abs(rows - row) <= reach) * (abs(across - column) <= reach) + 1e-9
    return np.array(ndimage.center_of_mass(spot)) * SCREEN / frame.shape[:2], spot.sum()


def keeps_the_ball(predicted: np.ndarray, true: np.ndarray) -> bool:
    """It must have half the true ball's brightness."""
    (place, brightness), (true_place, true_brightness) = find_ball(predicted), find_ball(true)
    return bool(brightness > true_brightness / 2 and np.linalg.norm(place - true_place) <= NEAR)


def looks_like_pong(frame: np.ndarray) -> bool:
    """Something is in each paddle's columns, and there are at most three things in all."""
    things, count = ndimage.label(court_of(frame) > FAINT, np.ones((3, 3)))
    return count <= 3 and all(things[:, columns(frame, *x)].any() for x in PADDLE_COLUMNS)


def clips_in_play(batch: Batch) -> np.ndarray:
    """The ball is served throughout, and at the end is clear of the paddles' columns."""
    places, visible = map(np.asarray, READERS[PONG].read(batch["ram"]))
    x = places[..., 0]
    served = (visible[..., 0] & batch["valid"] & (batch["reward"] == 0)).all(1)
    return served & (OPEN_COLUMNS[0] <= x[:, -1]) & (x[:, -1] <= OPEN_COLUMNS[1])


def score_predictor(model: FrameModel, games: Windows) -> None:
    kept: list[bool] = []
    copied: list[bool] = []
    predict = jax.jit(model.predict)
    for batch in games.sweep(WATCHED + AHEAD, 64, SAMPLES):
        frames, chosen = batch["frames"], clips_in_play(batch)
        guess = np.asarray(predict(frames[:, :WATCHED], batch["action"][:, :-1]))
        kept += map(keeps_the_ball, guess[chosen, -1], frames[chosen, -1])
        copied += map(keeps_the_ball, frames[chosen, WATCHED - 1], frames[chosen, -1])
    print(
        f"ball kept in {np.mean(kept):.1%} of {len(kept)} clips; by copying, {np.mean(copied):.1%}"
    )


def score_generator(model: Generator, games: Windows) -> None:
    real = gather(games, SAMPLES)
    made = np.asarray(model.sample(jax.random.key(1), SAMPLES))
    for name, frames in {"samples": made, "test frames": real}.items():
        right = np.mean([looks_like_pong(frame) for frame in frames])
        ball = np.mean([without_paddles(frame).max() > FAINT for frame in frames])
        print(f"{name}: two paddles and at most one ball in {right:.1%}, a ball in {ball:.1%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("fit", help="a folder from jaxrl fit frames/pong or gan/frames")
    parser.add_argument("--data", type=Path, required=True, help="the dataset of Pong that it used")
    options = parser.parse_args()
    model, dataset = jaxrl.load_model(options.fit), Dataset(options.data)
    names = "frames", "action", "ram", "reward"
    games = Windows(dataset, dataset.checked_manifest(), "test", names)
    (score_predictor if isinstance(model, FrameModel) else score_generator)(model, games)


if __name__ == "__main__":
    main()
