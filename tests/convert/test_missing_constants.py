"""The constant of `convert --missing` has the logical type of its column."""

from datetime import UTC, datetime, time
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import awkzarr

DECIMAL, ZONED = pa.decimal128(30, 20), pa.timestamp("ms", "Asia/Tokyo")


@pytest.fixture
def convert(cli, tmp_path, store):
    def run(kind, text):
        pq.write_table(pa.table({"n": [1], "x": pa.nulls(1, kind)}), tmp_path / "a.parquet")
        pq.write_table(pa.table({"n": [2]}), tmp_path / "b.parquet")
        inputs = [tmp_path / name for name in ("a.parquet", "b.parquet")]
        return cli.run("convert", *inputs, store, "--missing", f"x={text}")

    return run


@pytest.mark.parametrize(
    ("kind", "text", "value"),
    [
        (DECIMAL, "1.00000000000000000001", Decimal("1.00000000000000000001")),
        (ZONED, "2024-03-01T09:00+09:00", datetime(2024, 3, 1, tzinfo=UTC)),
        (pa.time64("us"), "12:30", time(12, 30)),
        (pa.large_string(), "1.10", "1.10"),
    ],
)
def test_a_constant_means_what_was_typed(convert, store, kind, text, value):
    assert convert(kind, text).status == 0
    found = awkzarr.open(store).to_arrow()["x"]
    assert (found.type, found.to_pylist()) == (kind, [None, value])


@pytest.mark.parametrize(
    ("kind", "text"), [(DECIMAL, "n/a"), (DECIMAL, "1e-21"), (ZONED, "2024-03-01T09:00")]
)
def test_a_constant_that_its_column_cannot_hold_is_refused(convert, kind, text):
    assert "does not fit" in convert(kind, text).err
