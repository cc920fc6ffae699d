"""The host's side of a run: its folder, logs, checkpoints, progress and video."""
