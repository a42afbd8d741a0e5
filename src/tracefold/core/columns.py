"""Tables as dataclasses of equally long NumPy arrays, and the array idioms that stages share."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, fields
from itertools import count
from typing import Any, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[Any]
T = TypeVar("T", bound=Hashable)

NONE = -1
"""In a column of ids or indices: there is none."""

FEW_VALUES, SHORT_COLUMN = 6, 2000


@dataclass(frozen=True)
class Columns:
    def __len__(self) -> int:
        return len(getattr(self, next(iter(self.__dataclass_fields__))))

    def _columns(self) -> list[Array]:
        return [getattr(self, name) for name in self.__dataclass_fields__]

    def __getitem__(self, index: Array | slice) -> Self:
        if isinstance(index, slice):
            return type(self)(*[column[index] for column in self._columns()])
        index = index.nonzero()[0] if index.dtype == bool else index
        return type(self)(
            *[
                _repeated(column, len(index)) if column.strides == (0,) else column[index]
                for column in self._columns()
            ]
        )

    def where(self, keep: Array) -> Self:
        """Like indexing with a mask, but with no copy where every row is kept."""
        return self if keep.all() else self[keep]

    def reordered(self, order: Array) -> Self:
        """Like indexing with distinct rows, but with no copy where that changes nothing."""
        return self if len(order) == len(self) and (order[1:] > order[:-1]).all() else self[order]

    def compact(self) -> Self:
        """A column of one value then takes no memory, here or in a selection, and is read-only."""
        return type(self)(
            *[
                _repeated(column, len(column)) if (column == column[:1]).all() else column
                for column in self._columns()
            ]
        )

    @classmethod
    def concatenate(cls, tables: Sequence[Self]) -> Self:
        return cls(*map(np.concatenate, zip(*(table._columns() for table in tables), strict=True)))

    @classmethod
    def from_rows(cls, rows: Sequence[Sequence[int]]) -> Self:
        return cls(*np.array(rows, np.int64).reshape(-1, len(fields(cls))).T.copy())


def _repeated(column: Array, length: int) -> Array:
    return np.ndarray(length, column.dtype, column[:1].tobytes(), strides=(0,))


def encode(values: Iterable[T]) -> tuple[list[T], Array]:
    """The distinct values in order of appearance, and each value's index among them."""
    index = numbering()
    codes = codes_in(index, values)
    return list(index), codes


def numbering() -> dict[Any, int]:
    """Gives each key that it is first asked for the next number."""
    return defaultdict(count().__next__)


def codes_in(index: dict[T, int], values: Iterable[T]) -> Array:
    return np.fromiter(map(index.__getitem__, values), np.int64)


def distinct_values(values: Array) -> Array:
    """`np.unique`, but quick for a column that seldom changes, such as a process or a thread."""
    return _without_repeats(np.sort(_without_repeats(values)))


def _without_repeats(values: Array) -> Array:
    return np.concatenate([values[:1], values[1:][values[1:] != values[:-1]]])


def numbered(values: Array) -> tuple[Array, Array]:
    """The distinct integers, sorted, and each value's index among them."""
    least, most = (int(values.min()), int(values.max())) if len(values) else (0, 0)
    if most == least:
        return values[:1].astype(np.int64), np.zeros(len(values), np.int64)
    if most - least > 8 * len(values):
        distinct = distinct_values(values)
        return distinct, np.searchsorted(distinct, values)
    is_there, above = np.zeros(most - least + 1, bool), values - least
    is_there[above] = True  # Counting is quicker than sorting.
    return np.flatnonzero(is_there) + least, (np.cumsum(is_there) - 1)[above]


def distinct_rows(*columns: Array) -> tuple[Array, Array]:
    """Of small integers from NONE up: a row of each distinct kind, sorted, and each row's kind."""
    key, size = np.zeros(len(columns[0]), np.int64), 1
    for column in columns:
        width = int(column.max(initial=0)) + 2
        key *= width
        key += column
        key += 1
        size *= width
    if size > 8 * len(key):
        _, first, kind = np.unique(key, return_index=True, return_inverse=True)
        return first, kind
    row = np.full(size, NONE)  # Counting is quicker than sorting.
    row[key] = np.arange(len(key))
    return row[row != NONE], (np.cumsum(row != NONE) - 1)[key]


def lookup(keys: Array, wanted: Array) -> Array:
    """For each wanted value, the index of the first equal key, or NONE."""
    if not len(keys):
        return np.full(len(wanted), NONE)
    order = np.argsort(keys, kind="stable")
    found = order[np.searchsorted(keys[order], wanted).clip(max=len(keys) - 1)]
    return np.where(keys[found] == wanted, found, NONE)


def is_in(values: ArrayLike, wanted: ArrayLike) -> Array:
    """`np.isin`, whose own preparations take longer than the search of a short column."""
    values, known = np.asarray(values), np.ravel(wanted)
    if len(known) <= FEW_VALUES:
        found = np.zeros(values.shape, bool)
        for each in known.tolist():
            found |= values == each
        return found
    if max(values.size, len(known)) > SHORT_COLUMN:
        return np.isin(values, known)
    known = np.sort(known)
    return np.asarray(known.take(known.searchsorted(values), mode="clip") == values)


def pick(values: Array, index: Array, missing: Any = NONE) -> Array:
    """`values[index]`, with `missing` where the index is NONE."""
    if len(values) <= np.size(index):
        padded = np.empty(len(values) + 1, values.dtype)
        padded[:-1], padded[-1] = values, missing
        return padded[index]
    found = np.asarray(values.take(index, mode="clip"))  # That spares the copy of a long column.
    found[(index == NONE) | (index >= len(values))] = missing
    return found


def spread(first: Array, counts: Array) -> tuple[Array, Array]:
    """Runs of `counts` numbers from `first` on, end to end: each number's run, and the number."""
    run = np.repeat(np.arange(len(counts)), counts)
    return run, np.arange(len(run)) + np.repeat(first + counts - np.cumsum(counts), counts)


def sum_by(group: Array, values: Array, groups: int) -> Array:
    """Sums per group. Unlike `bincount`, exact for integers."""
    sums = np.zeros(groups, values.dtype)
    np.add.at(sums, group, values)
    return sums


def bounds_by(group: Array, start: Array, end: Array, groups: int) -> tuple[Array, Array]:
    """Per group, the least start and the greatest end. Both are 0 for an empty one."""
    first, last = np.zeros((2, groups), np.int64)
    first[group], last[group] = start, end
    np.minimum.at(first, group, start)
    np.maximum.at(last, group, end)
    return first, last


def slices_of(group: Array) -> list[slice]:
    """The stretches of equal values."""
    edges = [0, *((group[1:] != group[:-1]).nonzero()[0] + 1).tolist(), len(group)]
    return list(map(slice, edges, edges[1:])) if len(group) else []
