"""Turns a model's extra inputs into numbers: further columns of a log, and a table of questions."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from hashlib import blake2b
from typing import Any

import numpy as np
import pandas as pd

from goodfast.data.log import Log
from goodfast.data.sizes import ExtraFeature
from goodfast.errors import DataError

MOST_CATEGORIES = 100_000  # each takes a row of weights
# A column of the table of questions that sorts them into groups is kept as a number for each group. Its name
# then starts with this.
GROUPING = "group by: "


@dataclass(frozen=True, eq=False)
class Extras:
    """What a model has to remember of its extra inputs.

    Attributes:
        categories: for each feature, sorted by name, its categories in the order of their codes from 1.
            A feature that holds numbers has None.
        number_names: the numeric columns of the table of questions, and then its groupings.
        numbers: float32 [question codes, those columns], NaN where a value is not given.
    """

    categories: dict[str, list[str] | None] = field(default_factory=dict)
    number_names: tuple[str, ...] = ()
    numbers: np.ndarray = field(default_factory=lambda: np.empty((1, 0), np.float32))

    @staticmethod
    def of(log: Log, names: Collection[str], rows: np.ndarray) -> "Extras":
        """For the features `names`, with the categories that occur in these rows of the log."""
        categories: dict[str, list[str] | None] = dict.fromkeys(sorted(names))
        for name in names:
            if isinstance(values := log.extra[name], pd.Categorical):
                categories[name] = used = values[rows].remove_unused_categories().categories.tolist()
                if len(used) > MOST_CATEGORIES:
                    raise DataError(
                        f"The feature {name!r} has {len(used):,} different texts, such as {used[0]!r}. "
                        f"The limit is {MOST_CATEGORIES:,}."
                    )
        return Extras(categories)

    def describe(self, log: Log, rows: np.ndarray, known_before: Collection[str]) -> dict[str, ExtraFeature]:
        """Each feature as `Sizes` lists it, judged by these rows of the log."""
        return {
            name: ExtraFeature(name in known_before, 0, *_centre_and_spread(log.extra[name][rows]))
            if categories is None
            else ExtraFeature(name in known_before, len(categories) + 1)
            for name, categories in self.categories.items()
        }

    def of_rows(self, log: Log, rows: slice | np.ndarray) -> np.ndarray | None:
        """float32 [rows, features], or None if there are no features.

        A number is given as it is, or as NaN. A category is given as its code, or as 0 if it has none.
        """
        columns = []
        for name, categories in self.categories.items():
            values = log.extra.get(name)
            if values is None or isinstance(values, pd.Categorical) != (categories is not None):
                raise DataError(
                    f"This Log does not hold the model's feature {name!r} as its training log did. "
                    "Give the file or the DataFrame, or read it with tracer.read."
                )
            if isinstance(values, pd.Categorical):
                codes = [self._codes[name].get(category, 0) for category in values.categories]
                columns.append(np.array([*codes, 0], np.float32)[values.codes[rows]])
            else:
                columns.append(values[rows])
        return np.stack(columns, 1, dtype=np.float32) if columns else None

    def of_events(self, features: Sequence[Mapping[str, Any] | None]) -> np.ndarray:
        """As `of_rows`, for live answers and questions that each give their features by name."""

        def encoded(name: str, value: Any) -> float:
            # An answer that was stored under another model may hold a number as text, or a name as a number.
            if name in self._codes:
                return self._codes[name].get(
                    str(value).removesuffix(".0") if type(value) is float else value, 0
                )
            try:
                return number if abs(number := float(value)) <= float(np.finfo(np.float32).max) else np.nan
            except (TypeError, ValueError):
                return np.nan

        rows = [[encoded(name, (given or {}).get(name)) for name in self.categories] for given in features]
        return np.array(rows, np.float32)

    @cached_property
    def _codes(self) -> dict[str, dict[str, int]]:
        return {
            name: {category: code for code, category in enumerate(categories, 1)}
            for name, categories in self.categories.items()
            if categories is not None
        }

    def with_numbers(self, codes: np.ndarray, names: Sequence[str], numbers: np.ndarray) -> "Extras":
        """A copy in which the questions with these codes have [codes, names] of `numbers`.

        Only the columns in `number_names` are taken. A question keeps its values in any that are not given.
        """
        if not self.number_names:
            return self
        table = np.full((max(len(self.numbers), codes.max() + 1), len(self.number_names)), np.nan, np.float32)
        table[: len(self.numbers), : self.numbers.shape[1]] = self.numbers
        place = pd.Index(self.number_names).get_indexer(pd.Index(names, dtype=object))
        table[np.ix_(codes, place[place >= 0])] = numbers[:, place >= 0]
        return replace(self, numbers=table)

    def numbers_of(self, codes: np.ndarray) -> np.ndarray:
        """[codes, numeric columns]. Row 0 is all NaN, and stands for any question that no table listed."""
        return self.numbers[codes * (codes < len(self.numbers)), : self._numeric_columns]

    def groups_of(self, codes: np.ndarray) -> np.ndarray:
        """As `numbers_of`, for the groupings."""
        return self.numbers[codes * (codes < len(self.numbers)), self._numeric_columns :]

    @cached_property
    def _numeric_columns(self) -> int:
        return sum(not name.startswith(GROUPING) for name in self.number_names)


def group_numbers(values: Sequence[str]) -> np.ndarray:
    """A float32 number for each of a grouping's values, which is the same in any table."""
    digests = (blake2b(value.encode(errors="surrogatepass"), digest_size=3).digest() for value in values)
    return np.array([int.from_bytes(digest) for digest in digests], np.float32)


def _centre_and_spread(values: np.ndarray) -> tuple[float, float]:
    """Medians, which outliers do not move. The spread skips values at the centre, which may be most."""
    values = values[~np.isnan(values)].astype(np.float64)
    centre = float(np.median(values)) if len(values) else 0.0
    distances = np.abs(values[values != centre] - centre)
    return centre, float(np.median(distances)) if len(distances) else 1.0
