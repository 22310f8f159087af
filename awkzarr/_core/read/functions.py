"""Calls a user's function on rows: on all of them at once, unless batches were asked for.

A function may compare rows with each other, so where the parts end must never cut its rows.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, Generic, TypeVar

import awkward as ak

from awkzarr._core.arguments import positive
from awkzarr._core.errors import AwkzarrError
from awkzarr._core.layout import plan
from awkzarr._core.layout.base import Gather
from awkzarr._core.progress import SILENT, Progress
from awkzarr._core.ranges import Array, Ranges
from awkzarr._core.read.view import Behavior, View
from awkzarr._core.upstream_messages import awkward_needs_loaded_array

T = TypeVar("T")

#: How much a function may load, of the columns that it touches, if it gets all rows at once.
MOST_BYTES = 2 << 30


def checked_batch_size(batch_size: object) -> int | None:
    return None if batch_size is None else positive(batch_size, "batch_size")


class _TooLarge(BaseException):
    """Stops a function. It is no `Exception`, so that the function's own handlers let it pass."""


class _Allowance:
    """Counts the bytes that one call of a function loads."""

    def __init__(self, most: float) -> None:
        self.left = most

    def spend(self, nbytes: float) -> None:
        self.left -= nbytes
        if self.left < 0:
            raise _TooLarge

    def counting(self, fetch: plan.Fetch) -> plan.Fetch:
        def counted(requests: list[Gather]) -> list[Array]:
            self.spend(
                sum(r.dtype.itemsize * rows.count for r in requests for _, rows in r.sources)
            )
            return fetch(requests)

        return counted


class OnVirtual(Generic[T]):
    """A user's function, for arrays whose buffers load when they are touched."""

    def __init__(self, function: Callable[[ak.Array], T]) -> None:
        self._function, self._needs_loading = function, False

    def __call__(self, array: ak.Array) -> T:
        if not self._needs_loading:
            try:
                return self._function(array)
            except TypeError as error:
                if not awkward_needs_loaded_array(error):
                    raise
            # The function has passed the array to Numba, which cannot load buffers as it goes.
            self._needs_loading = True
        return self._function(ak.materialize(array))


class RowFunction:
    """A user's function of a view's rows. `behavior` and `attrs` are for the arrays it gets."""

    def __init__(
        self,
        function: Callable[[ak.Array], object],
        view: View,
        batch_size: int | None,
        behavior: Behavior | None = None,
        attrs: Mapping[str, Any] | None = None,
    ) -> None:
        self._function, self._view, self.batch_size = OnVirtual(function), view, batch_size
        self._behavior, self._attrs = behavior, attrs

    def batches(self, rows: Ranges) -> Iterator[Ranges]:
        """The rows of each call. No rows make no call."""
        return rows.pieces(self.batch_size or max(rows.count, 1))

    def answer(
        self, rows: Ranges, convert: Callable[[object, View], T], progress: Progress = SILENT
    ) -> T:
        """Calls the function, and then `convert` with its result and the view of the rows.

        The result may be a column that is still to be loaded, so `convert` counts as its work.
        """
        view = self._view
        allowance = _Allowance(MOST_BYTES if self.batch_size is None else float("inf"))
        try:
            if view.source.part_count is None and self.batch_size is None:
                # Another tool's store gives all of its columns at once.
                allowance.spend(sum(weight.nbytes for weight in view.weights(rows)))
            layout = view.virtual(rows, allowance.counting(view.source.fetcher(progress)))
            result = self._function(view.wrap(layout, self._behavior, self._attrs))
            converted = convert(result, view.with_rows(rows))
        except (_TooLarge, Exception):
            if allowance.left >= 0:
                raise
        finally:
            # The function may have kept the array, whose later use is not limited.
            is_spent, allowance.left = allowance.left < 0, float("inf")
        # Whatever a function makes of being stopped, such as a default, is no answer.
        if is_spent:
            raise AwkzarrError(
                f"{view.name}: a function gets all {rows.count:,} rows at once, and the columns "
                f"that this one touches take over {MOST_BYTES / 2**30:.3g} GiB. If it treats each "
                "row by itself, pass batch_size=, such as batch_size=100_000. To give it all rows "
                f"even so, pass batch_size={rows.count:_}."
            )
        return converted
