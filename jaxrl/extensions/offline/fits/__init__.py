"""The runs that fit a model to data."""
