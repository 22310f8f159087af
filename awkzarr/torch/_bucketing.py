"""`bucket_by`: batches of rows that are alike, such as texts of about one length.

A share's rows are taken a *pool* at a time. Only the pool's keys are read to sort it and to cut it
into batches, so the order does not depend on the columns that the batches have.
"""

from collections.abc import Iterator

import numpy as np

from awkzarr._core.filter import Expr, evaluation
from awkzarr._core.filter.checking import Checker, text_and_values
from awkzarr._core.filter.columns import needs_of, pruned_to
from awkzarr._core.filter.parsing import Parsed, Refusal
from awkzarr._core.ranges import Ints, Ranges
from awkzarr._core.read import batches
from awkzarr._core.read.batches import Mixing, Share
from awkzarr._core.read.selecting import EXPRESSION_BYTES
from awkzarr._core.read.view import View
from awkzarr._core.threads import cached_property
from awkzarr.torch import _checksums

#: A pool is the shuffle's window, or this many rows if that is more. Rows so large that a window
#: has fewer are cheap to read in any order, so such a pool is read a window at a time.
FEWEST_POOL_ROWS = 8192
# A shuffle moves each row of a sorted pool by up to this share of the pool, or by half a batch.
# Otherwise a pool that holds the whole dataset would give the same batches in every epoch.
_JITTER = 1 / 1024


class Buckets:
    """Orders a view's rows by an expression. Raises `FilterError` unless it gives a number."""

    def __init__(self, view: View, by: str | Expr) -> None:
        if not isinstance(by, str | Expr):
            raise TypeError(
                f'bucket_by must be an expression such as "len(tokens)", not {by!r:.60}'
            )
        self._view, self._by = view, by
        text, values = text_and_values(by)
        self._parsed = Parsed(text, view.name)
        try:
            self._term = Checker(view.node, view.prefix, self._parsed, values).value()
            found = self._term.type
            if found.depth or found.dtype.kind not in "biufm" or not needs_of(self._term):
                problem = "bucket_by must compute a number from each row, as len(tokens) does"
                raise Refusal(problem, self._parsed.tree)
        except Refusal as refusal:
            raise self._parsed.error(refusal) from None
        self._node = pruned_to(view.node, needs_of(self._term))

    def __reduce__(self) -> tuple[object, ...]:
        return Buckets, (self._view, self._by)

    @cached_property
    def settings(self) -> dict[str, int]:
        """What decides the rows' keys, for a saved state. The version is only for advice."""
        version = self._view.in_dataset.source.version
        return {
            "bucket_by": _checksums.of_expression(self._view, self._by),
            "values": _checksums.of_values(self._view),
            "version": -1 if version is None else version,
        }

    def windows(
        self,
        size: int,
        share: Share,
        random: np.random.Generator | None,
        wanted: slice,
        mixing: Mixing,
    ) -> Iterator[Ranges]:
        """Yield the rows of the `wanted` ones of a share's batches, a window at a time."""
        if share.first == share.last:
            return
        if random is None:
            rows, entropy = self._view.all.cut(share.first, share.last), None
        else:
            rows, entropy = batches.shuffled_blocks(self._view, random, share, mixing.block)
        total = -(-rows.count // size)
        count = min(-(-rows.count // max(mixing.window, FEWEST_POOL_ROWS)), total)
        for number in range(count):
            first, last = total * number // count, total * (number + 1) // count
            if last > wanted.start:
                pool = rows.cut(first * size, last * size)
                if entropy is None:
                    order = self._sorting(pool)
                else:
                    own = np.random.default_rng([*entropy, share.number, number])
                    order = _mixed(self._sorting(pool, own), size, own)
                batch = first + np.arange(pool.count) // size - wanted.start
                order = order[(batch >= 0) & (batch % wanted.step == 0)]
                yield from Ranges.at(pool.indices[order]).pieces(-(-mixing.window // size) * size)

    def _sorting(self, rows: Ranges, random: np.random.Generator | None = None) -> Ints:
        """Return the order of some rows by their keys, with None last. `random` breaks ties."""
        stored = self._view.located(rows)
        view, keys, missing = self._view.at_stored(stored.cover()), [], []
        for some in batches.planned(view, view.all, EXPRESSION_BYTES, self._node):
            for tree in batches.bounded_trees(view, some, EXPRESSION_BYTES, self._node):
                try:
                    _, data, present = evaluation.values_of(self._term, tree)
                except Refusal as refusal:
                    raise self._parsed.error(refusal) from None
                # What lies under a None depends on how the rows are stored.
                keys.append(
                    data if present is None else np.where(present, data, data.dtype.type(0))
                )
                missing.append(np.zeros(len(data), bool) if present is None else ~present)
        ties = np.arange(rows.count) if random is None else random.permutation(rows.count)
        at = stored.within(stored.cover()).indices[ties]
        return ties[np.lexsort([np.concatenate(keys)[at], np.concatenate(missing)[at]])]


def _mixed(order: Ints, size: int, random: np.random.Generator) -> Ints:
    """Mix near neighbours in a sorted pool, and then its batches. A short batch goes last."""
    count = len(order)
    moved = np.arange(count) + random.uniform(-1, 1, count) * max(size / 2, count * _JITTER)
    order = order[np.argsort(moved)]
    full, rest = divmod(count, size)
    at = random.integers(full + 1) * size
    short = order[at : at + rest]
    others = np.delete(order, slice(at, at + rest)).reshape(full, size)
    return np.concatenate([random.permutation(others).ravel(), short])
