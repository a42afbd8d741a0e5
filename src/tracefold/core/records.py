"""Copying structured arrays. NumPy goes field by field, which takes 30 times as long.

For the same reason, `table.take(rows)` is quicker than `table[rows]`.
"""

from collections.abc import Sequence

import numpy as np

from tracefold.core.columns import Array


def as_bytes(table: Array) -> Array:
    """A view in which each row is one value."""
    return table.view((np.void, table.itemsize))


def joined(tables: Sequence[Array]) -> Array:
    return np.concatenate(list(map(as_bytes, tables))).view(tables[0].dtype)


def copied(table: Array) -> Array:
    return joined([table])
