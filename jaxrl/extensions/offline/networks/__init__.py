"""The networks of the fitted models."""
