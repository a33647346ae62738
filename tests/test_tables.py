"""The shortcuts of `_tables` against the plain operations that they stand for."""

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tracelyzer._frames import looked_up

KEYS = st.integers(-3, 9) | st.sampled_from([2**63 - 1, 2**63 - 2, 1 - 2**63, 2 - 2**63, None])


@pytest.mark.parametrize("dtype", [pl.Int64, pl.String, pl.Categorical])
@given(st.lists(KEYS), st.lists(KEYS, unique=True))
def test_looking_up_is_a_left_join(dtype, wanted, known):
    def keyed(keys):
        return pl.Series("key", keys, pl.Int64).cast(pl.String).cast(dtype).to_frame()

    found = looked_up(keyed(wanted), "key", keyed(known).with_row_index("row"))
    rows = {key: row for row, key in enumerate(known) if key is not None}
    assert found.to_dict(as_series=False) == {"row": [rows.get(key) for key in wanted]}
