"""A policy's play as pictures: in a video file, or live in a window."""

import itertools
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxrl.core.errors import InputError
from jaxrl.core.types import Env, Tree
from jaxrl.runs.policies.policy import Policy
from jaxrl.runs.process.display import say
from jaxrl.runs.storage.files import local_path, sync, write_atomically
from jaxrl.training.evaluation import Evaluator

WINDOW_HEIGHT = 630
GIF_MAX_FPS = 50  # Browsers slow down a GIF that is faster.


def first_screen(env: Env, state: Tree) -> np.ndarray:
    if env.render is None:
        raise InputError("this environment has no render function, so there is nothing to show")
    return np.asarray(env.render(state))[0]


def enlarged(screen: np.ndarray, scale: int) -> np.ndarray:
    return screen.repeat(scale, 0).repeat(scale, 1)


@contextmanager
def video_file(path: Path, fps: float) -> Iterator[Callable[[np.ndarray], None]]:
    """Gives a function that adds a frame. The file appears only once it is whole."""
    import imageio.v2 as imageio
    from imageio_ffmpeg import count_frames_and_secs

    # Otherwise ffmpeg is started by a plain fork, which can deadlock beside JAX's threads.
    os.environ.setdefault("IMAGEIO_FFMPEG_NO_PREVENT_SIGINT", "1")

    path, suffix = local_path(path), path.suffix.lower()
    options: dict[str, dict] = {
        ".mp4": {"fps": fps, "macro_block_size": 2, "quality": 8, "ffmpeg_log_level": "error"},
        ".gif": {"duration": 1000 / min(fps, GIF_MAX_FPS), "loop": 0},
    }
    if suffix not in options:
        raise InputError(f"--video {path} should end in .mp4 or .gif")
    if path.exists():
        raise InputError(f"--video {path} exists already; remove it or choose another name")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        drafts = tempfile.TemporaryDirectory(dir=path.parent)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None
    with drafts:
        draft = Path(drafts.name, f"video{suffix}")
        writer, frames = imageio.get_writer(draft, **options[suffix]), itertools.count()

        def add_frame(screen: np.ndarray) -> None:
            with _writing(path):
                writer.append_data(screen)
            next(frames)

        try:
            yield add_frame
        finally:
            with _writing(path):
                writer.close()
        with _writing(path):
            # imageio does not say when ffmpeg fails, as it does on a full disk.
            if suffix == ".mp4" and count_frames_and_secs(draft)[0] != next(frames):
                raise OSError("frames are missing")
            sync(draft)
            draft.rename(path)


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, RuntimeError) as error:
        cause = getattr(error, "strerror", None) or "the encoder failed; is the disk full?"
        raise InputError(f"cannot write {path}: {cause}") from error


def write_picture(path: Path, picture: np.ndarray) -> None:
    """A .png of [H, W, 3], or a .gif of [T, H, W, 3]."""
    import imageio.v3 as imageio

    options: Any = {"duration": 200, "loop": 0} if path.suffix == ".gif" else {}
    write_atomically(path, imageio.imwrite("<bytes>", picture, extension=path.suffix, **options))


def watch(policy: Policy, fps: float | None, greedy: bool) -> None:
    """Plays episode after episode, until the window is closed."""
    try:
        import tkinter

        window = tkinter.Tk()
    except Exception as error:  # An ImportError, or the TclError that the import would define.
        raise InputError(
            f"cannot open a window ({error}); record one instead: jaxrl eval DIR --video play.mp4"
        ) from None
    window.title(f"{policy.config.label} on {policy.config.env.id}")
    canvas = tkinter.Label(window, borderwidth=0)
    canvas.pack()
    picture = tkinter.PhotoImage()
    evaluator = Evaluator(policy.config, policy.agent, 1, greedy, shown=True)
    interval, shown_at = 1 / (fps or evaluator.env.steps_per_second), time.monotonic()

    def show(state: Tree, _: np.ndarray) -> None:
        nonlocal shown_at
        screen = first_screen(evaluator.env, state)
        screen = enlarged(screen, max(WINDOW_HEIGHT // len(screen), 1))
        height, width, _ = screen.shape
        picture.configure(data=b"P6 %d %d 255 " % (width, height) + screen.tobytes(), format="ppm")
        canvas.configure(image=picture)
        time.sleep(max(shown_at + interval - time.monotonic(), 0))
        shown_at = time.monotonic()
        window.update()

    try:
        for number in itertools.count(1):
            [episode] = evaluator.play(policy.weights, jax.random.key(number), show)
            say(f"episode {number}: {episode.score:g} in {episode.length} steps")
    except tkinter.TclError:  # The window is gone.
        return
