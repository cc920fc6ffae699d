"""Checkpoints, and files that a crash cannot leave in part."""
