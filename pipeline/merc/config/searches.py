"""Generate the candidates of a grid search or a seeded random hyperparameter search."""

import json
import math
from collections.abc import Collection, Iterator, Sequence
from itertools import product
from random import Random
from typing import Annotated, Any, Self

import numpy as np
from pydantic import BeforeValidator, Field, model_validator

from merc.settings import Settings, define_setting

MAX_CANDIDATES = 1000
SAMPLES_PER_TRIAL = 20  # oversampling, because a small search space yields duplicates

Choices = Annotated[list[Any], Field(min_length=1)]


class Range(Settings):
    """Define a uniform or log-uniform distribution for a random search."""

    low: int | float = Field(description="Inclusive lower bound.")
    high: int | float = Field(description="Inclusive upper bound.")
    log: bool = define_setting(False, "Whether to sample on a logarithmic scale.")

    @model_validator(mode="after")
    def _validate_bounds(self) -> Self:
        if self.low >= self.high:
            raise ValueError(f"low must be below high, but low is {self.low} and high {self.high}")
        if self.log and self.low <= 0:
            raise ValueError(f"low is {self.low}, but must be below high, and with log above 0")
        return self

    def sample_value(self, rng: Random) -> float:
        """Sample an integer if both bounds are integers, or else a float of 3 significant digits.

        The range from 0 to 1 is always continuous.
        """
        has_integer_bounds = isinstance(self.low, int) and isinstance(self.high, int)
        is_discrete = has_integer_bounds and (self.low, self.high) != (0, 1)
        low = self.low
        high = self.high + 1 if is_discrete else self.high
        fraction = rng.random()
        value = low * (high / low) ** fraction if self.log else low + (high - low) * fraction
        if is_discrete:
            return math.floor(value)
        rounded_value = float(f"{value:.3g}")
        return min(max(rounded_value, low), high)


def _flatten_search_space(space: Any) -> Any:
    """Restore the dotted keys of a search space, which `--set` splits into nested mappings."""
    if not isinstance(space, dict):
        return space
    flat_space: dict[str, Any] = {}
    for name, value in space.items():
        is_section = isinstance(value, dict) and "." not in str(name)
        if is_section:
            for child_name, child_value in value.items():
                flat_space[f"{name}.{child_name}"] = child_value
        else:
            flat_space[name] = value
    return flat_space


def _format_override_value(value: Any) -> str:
    if isinstance(value, float):
        return np.format_float_positional(value, trim="0")  # PyYAML parses 1e-05 as a string
    return value if isinstance(value, str) else json.dumps(value)


def _sample_value(distribution: list[Any] | Range, rng: Random) -> Any:
    if isinstance(distribution, Range):
        return distribution.sample_value(rng)
    return rng.choice(distribution)


class SearchSettings(Settings):
    """Configure a grid search or a random search."""

    grid: Annotated[dict[str, Choices], BeforeValidator(_flatten_search_space)] = define_setting(
        {}, "Values to try for each key, in all combinations."
    )
    random: Annotated[dict[str, Choices | Range], BeforeValidator(_flatten_search_space)] = (
        define_setting({}, "List or range from which a random search samples each key.")
    )
    trials: int = define_setting(
        20, "Number of candidates in a random search.", ge=1, le=MAX_CANDIDATES
    )
    seed: int = define_setting(0, "Random seed for sampling the candidates.")

    @model_validator(mode="after")
    def _validate_search_space(self) -> Self:
        if self.grid and self.random:
            raise ValueError("set grid or random, not both")
        point_count = math.prod(len(choices) for choices in self.grid.values())
        if point_count > MAX_CANDIDATES:
            raise ValueError(
                f"the grid has {point_count:,} points, and the limit is {MAX_CANDIDATES:,}"
            )
        return self

    def _iter_points(self, names: list[str]) -> Iterator[Sequence[Any]]:
        """Yield the values of the keys `names` at each point, including duplicate points."""
        if self.grid:
            yield from product(*(self.grid[name] for name in names))
            return
        rng = Random(self.seed)
        for _ in range(SAMPLES_PER_TRIAL * self.trials):
            yield [_sample_value(self.random[name], rng) for name in names]

    def list_candidates(self, excluded_sections: Collection[str]) -> Sequence[list[str] | None]:
        """Return each distinct candidate as `key=value` overrides, or `[None]` without a search.

        Args:
            excluded_sections: The sections whose keys are removed from the search space.
        """
        space = self.grid or self.random
        if not space:
            return [None]
        names = [name for name in space if name.partition(".")[0] not in excluded_sections]
        unique_points = dict.fromkeys(
            tuple(map(_format_override_value, point)) for point in self._iter_points(names)
        )
        candidates = [
            [f"{name}={value}" for name, value in zip(names, point, strict=True)]
            for point in unique_points
        ]
        return candidates if self.grid else candidates[: self.trials]
