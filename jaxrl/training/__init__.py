"""The training loop and evaluation, as pure functions."""
