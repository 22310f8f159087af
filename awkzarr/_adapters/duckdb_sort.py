"""Sorts more keys than fit in memory, with DuckDB.

DuckDB gets only unsigned integers and bytes, and gives back only the places of the lines. So no
value of the user's passes through DuckDB's own types.
"""

from collections.abc import Generator, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from awkzarr._core.errors import require
from awkzarr._core.keys.values import Strings
from awkzarr._core.ranges import Array, Ints, Ranges, offsets_from

_PURPOSE = "grouping a table that is too large for memory"
_SETTINGS = {"memory_limit": "256MB", "threads": 2, "autoinstall_known_extensions": False}
_LINES_AT_ONCE = 1 << 20


def places(batches: Iterator[list[Array | Strings]], folder: Path) -> Generator[Ints, None, None]:
    """Yield the place of each line in a stable sort by some columns. `folder` takes any files."""
    duckdb, pa = (require(name, "convert", _PURPOSE) for name in ("duckdb", "pyarrow"))
    tables = _tables(pa, batches)
    first = next(tables)
    lines = pa.RecordBatchReader.from_batches(first.schema, chain([first], tables))
    order = ", ".join(first.schema.names)
    with duckdb.connect(config=_SETTINGS | {"temp_directory": str(folder / "sort")}) as database:
        database.execute("SET enable_progress_bar = false")
        query = f"SELECT row_number() OVER (ORDER BY {order}) - 1 FROM lines ORDER BY line"
        result = database.from_arrow(lines).query("lines", query)
        for batch in result.to_arrow_reader(_LINES_AT_ONCE):
            yield batch.column(0).to_numpy()


def _tables(pa: Any, batches: Iterator[list[Array | Strings]]) -> Iterator[Any]:
    first = 0
    for columns in batches:
        arrays = {f"key{i}": _array(pa, one) for i, one in enumerate(columns)}
        count = len(arrays["key0"])
        yield pa.record_batch(arrays | {"line": np.arange(first, first := first + count)})


def _array(pa: Any, column: Array | Strings) -> Any:
    if not isinstance(column, Strings):
        return pa.array(column)
    data = Ranges.of(column.starts, column.starts + column.lengths).take(column.data)
    buffers = [None, pa.py_buffer(offsets_from(column.lengths)), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.large_binary(), len(column.lengths), buffers)
