"""The quick forms of NumPy's set operations. NumPy's own are the reference."""

import numpy as np
import pytest

from tracefold.core.columns import FEW_VALUES, SHORT_COLUMN, distinct_values, is_in


@pytest.mark.parametrize("wanted", [0, 1, FEW_VALUES, FEW_VALUES + 1, 50])
@pytest.mark.parametrize("length", [0, 1, 100, SHORT_COLUMN + 1])
@pytest.mark.parametrize("dtype", [np.int8, np.int64])
def test_they_agree_with_numpy(length, wanted, dtype):
    random = np.random.default_rng(length + wanted)
    values = random.integers(-100, 100, length).astype(dtype)
    known = random.integers(-200, 200, wanted).tolist()
    assert is_in(values, known).tolist() == np.isin(values, known).tolist()
    assert distinct_values(values).tolist() == np.unique(values).tolist()
