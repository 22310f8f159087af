"""A snapshot cut into row ranges, and the function that tasks call to read one."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import awkward as ak

from awkzarr._core.arguments import positive
from awkzarr._core.caching import cached_property
from awkzarr._core.layout.base import Layout
from awkzarr._core.layout.columns import Columns
from awkzarr._core.ranges import Ranges
from awkzarr._core.read.filtering import Filter, Where
from awkzarr._core.read.functions import checked_batch_size
from awkzarr._core.read.view import View
from awkzarr._core.write.options import PART_BYTES


def divisions(view: View, rows_per_partition: int | None) -> tuple[int, ...]:
    """The first row of each partition, and the length. No rows still make one partition."""
    length = view.length
    if rows_per_partition is None:
        starts = view.cuts(view.all, PART_BYTES)[1:-1] if length else []
    else:
        size = positive(rows_per_partition, "rows_per_partition")
        starts = list(range(size, length, size))
    return (0, *starts, length)


class PartitionReader:
    """Reads any row range of one view, less the rows that a filter drops."""

    def __init__(
        self,
        view: View,
        columns: Columns | None,
        where: Where | None,
        behavior: Mapping[Any, Any] | None,
        attrs: Mapping[str, Any] | None,
        batch_size: int | None = None,
    ) -> None:
        #: What is read, and what the filter sees.
        self.view = replace(view.with_columns(columns), is_filtered=where is not None)
        self._whole = view
        self._where, self.behavior, self.attrs = where, behavior, dict(attrs or {})
        self._batch_size = checked_batch_size(batch_size)
        self._filter  # noqa: B018 - A bad expression is refused here, and not on each worker.

    @cached_property
    def _filter(self) -> Filter | None:
        if self._where is None:
            return None
        # A function sees a whole partition, whose size the user has chosen already.
        size = self._batch_size or max(self._whole.length, 1)
        return Filter(self._whole, self._where, self.behavior, self.attrs, batch_size=size)

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "_filter"}

    def __dask_tokenize__(self) -> tuple[Any, ...]:
        from dask.base import normalize_token

        view = self.view
        columns = view.kept, self._whole.kept, view.prefix, view.order
        rows = None if view.rows is None else view.rows.runs
        rest = rows, self._where, self._batch_size, view.behavior, self.behavior, self.attrs
        return view.name, view.source.token, columns, normalize_token(rest)

    def rows(self, bounds: tuple[int, int]) -> Ranges:
        rows = Ranges.between(*bounds)
        return rows if self._filter is None else self._filter.passing(rows)

    def __call__(self, bounds: tuple[int, int]) -> ak.Array:
        return self.wrap(self.view.layout(self.view.tree(self.rows(bounds))))

    def wrap(self, layout: Layout) -> ak.Array:
        return self.view.wrap(layout, self.behavior, self.attrs)
