"""The types of settings' values, which also read them from the text of a command line."""

import re
import unicodedata
from collections import Counter
from decimal import Decimal
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
)

MAX_SEEDS = 100_000
_SUFFIXES = {"": 1, "k": 10**3, "m": 10**6, "b": 10**9}


def _no_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("should be a number")
    return value


def _read_count(value: Any) -> Any:
    """Reads 1e7, 10_000_000, "10M" and "500k"."""
    if isinstance(value, str):
        pattern = r"([+-]?\d+\.?\d*(?:e[+-]?\d\d?)?)\s*([kmb]?)"
        if match := re.fullmatch(pattern, value.strip().lower().replace("_", "")):
            return Decimal(match[1]) * _SUFFIXES[match[2]]
    return _no_boolean(value)


def _read_list(value: Any) -> Any:
    """Reads 64, "64,64" and "[64, 64]"."""
    if isinstance(value, str):
        inside = value.strip().strip("[]()").strip().removesuffix(",")
        return [item.strip() for item in inside.split(",")] if inside else []
    if hasattr(value, "tolist"):
        value = value.tolist()
    return [value] if isinstance(value, int | float) else value


def _read_seeds(value: Any) -> Any:
    """Reads a list whose items may be ranges, such as "0-9"."""
    value = _read_list(value)
    if not isinstance(value, list | tuple):
        return value
    seeds: list[Any] = []
    for item in value:
        if isinstance(item, str) and (ends := re.fullmatch(r"(\d+)\s*-\s*(\d+)", item)):
            low, high = int(ends[1]), int(ends[2])
            if not 0 <= high - low < MAX_SEEDS:
                raise ValueError(f"the range {item} should rise, by less than {MAX_SEEDS}")
            seeds += range(low, high + 1)
            if len(seeds) > MAX_SEEDS:
                raise ValueError(f"should be at most {MAX_SEEDS} seeds")
        else:
            seeds.append(item)
    return seeds


def _distinct(items: tuple[Any, ...]) -> tuple[Any, ...]:
    if not items:
        raise ValueError("should not be empty")
    item, times = Counter(items).most_common(1)[0]
    if times > 1:
        raise ValueError(f"{item} is repeated")
    return items


def _printable(text: str) -> str:
    if any(unicodedata.category(letter) in ("Cc", "Cs") for letter in text):
        raise ValueError("should be printable text")
    return text


Integer = Annotated[int, Field(lt=2**63), BeforeValidator(_read_count)]
Count = Annotated[int, Field(ge=1, lt=2**63), BeforeValidator(_read_count)]
Size = Annotated[int, Field(ge=1, lt=2**31), BeforeValidator(_read_count)]
Unrolled = Annotated[Size, Field(le=1_000)]  # For a count that the program is unrolled over.
Index = Annotated[int, Field(ge=0, lt=2**32), BeforeValidator(_read_count)]
Real = Annotated[float, BeforeValidator(_no_boolean)]
Positive = Annotated[float, Field(gt=0), BeforeValidator(_no_boolean)]
NonNegative = Annotated[float, Field(ge=0), BeforeValidator(_no_boolean)]
Fraction = Annotated[float, Field(ge=0, le=1), BeforeValidator(_no_boolean)]
Seeds = Annotated[tuple[Index, ...], BeforeValidator(_read_seeds), AfterValidator(_distinct)]
Name = Annotated[str, Field(min_length=1, max_length=1_500), AfterValidator(_printable)]
AS_LIST = BeforeValidator(_read_list)
DISTINCT = AfterValidator(_distinct)
OptionalName = Name | None
OptionalNames = Annotated[tuple[Name, ...], AS_LIST, DISTINCT] | None
OptionalPositive = Positive | None
OptionalNonNegative = NonNegative | None
OptionalFraction = Fraction | None
