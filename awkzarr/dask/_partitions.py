"""A snapshot cut into row ranges, and the function that tasks call to read one."""

import secrets
from collections.abc import Mapping
from typing import Any

import awkward as ak

from awkzarr._nodes import plan
from awkzarr._nodes.base import Layout
from awkzarr._ranges import Ranges
from awkzarr._read.source import Snapshot
from awkzarr._read.view import View
from awkzarr._write.options import PART_BYTES, positive


def divisions(view: View, rows_per_partition: int | None) -> tuple[int, ...]:
    """The first row of each partition, and the length. No rows still make one partition."""
    length = view.source.length
    if rows_per_partition is None:
        starts = view.cuts(Ranges.between(0, length), PART_BYTES)[1:-1] if length else []
    else:
        size = positive(rows_per_partition, "rows_per_partition")
        starts = list(range(size, length, size))
    return (0, *starts, length)


class PartitionReader:
    """Reads any row range of one snapshot."""

    def __init__(
        self, view: View, behavior: Mapping[Any, Any] | None, attrs: Mapping[str, Any] | None
    ) -> None:
        self.view, self.behavior, self.attrs = view, behavior, dict(attrs or {})
        source = view.source
        # Another tool's store has no commits, so nothing tells that its data is still the same.
        self._version = source.state.token if isinstance(source, Snapshot) else secrets.token_hex()

    def __dask_tokenize__(self) -> tuple[Any, ...]:
        from dask.base import normalize_token

        view = self.view
        columns = view.kept, view.prefix, view.order
        return view.name, self._version, columns, normalize_token((self.behavior, self.attrs))

    def __call__(self, bounds: tuple[int, int]) -> ak.Array:
        return self.wrap(plan.build(self.view.tree(Ranges.between(*bounds))))

    def wrap(self, layout: Layout) -> ak.Array:
        return self.view.wrap(layout, self.behavior, self.attrs)
