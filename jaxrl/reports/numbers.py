"""Scores as a table prints them."""

import math

import numpy as np

from jaxrl.reports.statistics import Estimate


def decimals(score: float) -> int:
    """At least one, and enough for three digits of a small score."""
    return min(max(2 - math.floor(math.log10(abs(score) or 1)), 1), 12)


def shown(result: Estimate | None, places: int | None = None) -> str:
    if result is None:
        return ""
    places = decimals(float(result.value)) if places is None else places
    value, low, high = (f"{x:z,.{places}f}" for x in result)
    return value if np.isnan(result.low) else f"{value} ({low} to {high})"
