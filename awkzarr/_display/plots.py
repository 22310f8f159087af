"""Plots with matplotlib: a column's histogram, and which fields take the bytes."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from awkzarr._display import branches, counting, terminal, wording
from awkzarr._display.branches import Branch
from awkzarr._display.columns import ColumnSummary
from awkzarr._display.counting import Bins, Limits
from awkzarr._display.overview import Overview, full_overview, has_exact_statistics, outline
from awkzarr._errors import AwkzarrError, column_name, quoted, require
from awkzarr._nodes.base import DType, Kind, Node
from awkzarr._nodes.columns import resolve
from awkzarr._progress import Progress
from awkzarr._ranges import Array
from awkzarr._read.view import View

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_BARS = 20
_LABEL_WIDTH = 40
# matplotlib has no dates in these units, so their ticks are drawn as numbers.
_TOO_FINE = ("ps", "fs", "as")
# A user's text is neither mathtext nor TeX.
_LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}


@dataclass(frozen=True)
class PlotOptions:
    lengths: bool
    axis: int
    bins: Bins
    limits: Limits | None
    log: bool
    ax: "Axes | None"
    style: dict[str, Any]

    def axes(self, height: float = 3.6) -> "Axes":
        if self.ax is not None:
            return self.ax
        pyplot = require("matplotlib.pyplot", "plot", "Dataset.plot")
        ax: Axes = pyplot.subplots(figsize=(6.4, height), layout="constrained")[1]
        ax.spines[["top", "right"]].set_visible(False)
        return ax


def plot(
    view: View, column: str | tuple[str, ...] | None, how: PlotOptions, progress: bool | None
) -> "Axes":
    # Before the reading, which may be long, and before the bar starts to count seconds.
    require("matplotlib", "plot", "Dataset.plot")
    if column is not None:
        paths = resolve(view.top, [column], view.name)
        if len(paths) != 1:
            raise ValueError(
                f"{view.name}: {column!r} names {len(paths)} columns, and a plot shows one. "
                "Plot each of them with the same ax=."
            )
        view = view.narrowed(paths[0])
    overview = full_overview(view)
    if column is None and not how.lengths and any(one.fields for one in _ends(overview.root)):
        return _bytes(overview, how)
    if not has_exact_statistics(view):
        overview = outline(view)
    with Progress(progress, "Counting", " rows") as bar:
        return (_lengths if how.lengths else _values)(overview, how, bar)


def _ends(column: ColumnSummary) -> list[ColumnSummary]:
    """A column, or if it is a union, what its members come down to."""
    return [end for member in column.members for end in _ends(member)] or [column]


def _leaves(nodes: Sequence[Node]) -> Iterator[Node]:
    for node in nodes:
        if node.children and (node.is_wrapper or node.kind in (Kind.LIST, Kind.UNION)):
            yield from _leaves(node.children)
        elif node.kind is not Kind.UNKNOWN:
            yield node


def _name(overview: Overview) -> str:
    return terminal.cut(".".join(overview.view.prefix), 2 * _LABEL_WIDTH)


def _values(overview: Overview, how: PlotOptions, progress: Progress) -> "Axes":
    view, root, name = overview.view, overview.root, _name(overview) or "value"
    where = f"{view.name}: {column_name(view.prefix)}"
    leaves = list(_leaves(view.top))
    dtypes = {leaf.dtypes()[0] for leaf in leaves if leaf.roles == ("data",)}
    kinds = {dtype.kind for dtype in dtypes} | {
        one.kind.value for one in leaves if one.roles != ("data",)
    }
    if root.fields:
        field = quoted(".".join((*view.prefix, *root.fields[0].path)))
        raise TypeError(f"{where} holds records. Plot a field, such as {field}, or lengths=True.")
    if kinds in ({"b"}, {"string"}, {"bytestring"}):
        counts = counting.frequencies(counting.stretches(view, progress))
        if counts is None:
            raise ValueError(
                f"{where} has more than {counting.MOST_DISTINCT:,} different strings, which is "
                "too many to count. Their lengths can be plotted, with lengths=True."
            )
        return _frequencies(counts, name, how)
    clock = next(iter(dtypes)) if kinds in ({"M"}, {"m"}) and len(dtypes) == 1 else None
    if clock is None and not kinds <= set("iufb"):
        raise TypeError(f"{where} has the type {root.type}, which has no histogram.")

    def blocks() -> Iterator[Array]:
        return map(counting.values_in, counting.stretches(view, progress))

    known = [
        _ticks(value, clock)
        for end in _ends(root)
        for value in (end.min, end.max)
        if value is not None
    ]
    # A member with values and no range may hold anything.
    lacking = any(end.min is None and end.count for end in _ends(root))
    usable = known and not lacking and "b" not in kinds and all(map(math.isfinite, known))
    limits = (min(known), max(known)) if usable else None
    edges = _edges(how, limits, blocks, clock, whole="f" not in kinds)
    counts_in_bins, units = counting.histogram(blocks(), edges), root.units
    if clock is not None and clock.kind == "M" and np.datetime_data(clock)[0] not in _TOO_FINE:
        # Bins of whole ticks start half a tick early.
        edges = np.ceil(np.clip(edges, -9.2e18, 9.2e18)).astype(np.int64).view(clock)
    elif clock is not None:
        units = str(clock).partition("[")[2].rstrip("]")
    label = f"{name} [{terminal.cut(units, _LABEL_WIDTH)}]" if units else name
    return _stairs(counts_in_bins, edges, label, how, whole=kinds <= set("iub"))


def _ticks(value: Any, clock: DType | None) -> Any:
    return value if clock is None else int(np.array(value, clock).view(np.int64))


def _edges(
    how: PlotOptions,
    known: Limits | None,
    blocks: Callable[[], Iterator[Array]],
    clock: DType | None = None,
    *,
    whole: bool,
) -> Array:
    if how.bins is not None and not isinstance(how.bins, int | np.integer):
        given = () if isinstance(how.bins, str) or not np.ndim(how.bins) else how.bins
        edges = np.array([_ticks(edge, clock) for edge in given], np.float64)
        if edges.ndim != 1 or len(edges) < 2 or not (np.diff(edges) > 0).all():
            raise ValueError("bins must be a number of bins, or two or more edges that increase")
        return edges
    if how.limits is not None:
        known = low, high = _ticks(how.limits[0], clock), _ticks(how.limits[1], clock)
        if not (math.isfinite(low) and math.isfinite(high) and low <= high):
            raise ValueError(f"range must be two finite values in order, not {how.limits!r}")
    return counting.even_edges(
        known or counting.extremes(blocks()) or (0, 1), how.bins, whole=whole
    )


def _lengths(overview: Overview, how: PlotOptions, progress: Progress) -> "Axes":
    view, root, name = overview.view, overview.root, _name(overview) or "row"
    depth = view.form.purelist_depth - 1
    is_text = {leaf.kind for leaf in _leaves(view.top)} in ({Kind.STRING}, {Kind.BYTESTRING})
    if (depth := max(depth, len(root.lists)) + is_text) < 1:
        raise TypeError(
            f"{view.name}: {column_name(view.prefix)} has the type {root.type}, with no lengths."
        )
    if not 1 <= how.axis <= depth:
        raise ValueError(f"axis must be from 1 to {depth} for the type {root.type}, not {how.axis}")
    stored = [*root.lists, root.strings][how.axis - 1 : how.axis]
    known = stored[0] if stored else None
    # The fields of the records in the lists have no part in their lengths.
    bare = replace(view.keeping([]), order=None) if root.fields else view

    def blocks() -> Iterator[Array]:
        return map(partial(counting.lengths_in, axis=how.axis), counting.stretches(bare, progress))

    limits = (known.min, known.max) if known and known.count else None
    edges = _edges(how, limits, blocks, whole=True)
    # Release 1.0 counted a list that rows share once, and then there are fewer than rows.
    if known and (how.axis, known.bin_width, known.count + known.missing) == (1, 1, overview.rows):
        weights = np.array(known.histogram, np.int64)
        counts = np.histogram(np.arange(len(weights)), edges, weights=weights)[0]
    else:
        counts = counting.histogram(blocks(), edges)
    label = f"length of {name}" + (f" at axis {how.axis}" if how.axis > 1 else "")
    return _stairs(counts, edges, label, how, whole=True)


def _stairs(counts: Array, edges: Array, label: str, how: PlotOptions, *, whole: bool) -> "Axes":
    ax = how.axes()
    ax.stairs(counts, edges, **{"fill": True, **how.style})
    ax.set_xlabel(label, **_LITERAL)
    ax.set_ylabel("count")
    if how.log:
        ax.set_yscale("log")
    if whole and ax.get_xscale() == "linear":
        ax.locator_params(axis="x", integer=True, min_n_ticks=1)
    if edges.dtype.kind == "M":
        dates = require("matplotlib.dates", "plot", "Dataset.plot")
        ax.xaxis.set_major_formatter(dates.ConciseDateFormatter(ax.xaxis.get_major_locator()))
    return ax


def _bar_axes(labels: Sequence[str], how: PlotOptions) -> "Axes":
    ax = how.axes(1.2 + 0.24 * len(labels))
    shown = [terminal.cut(label, _LABEL_WIDTH) for label in labels]
    ax.set_yticks(range(len(labels)), shown, **_LITERAL)
    ax.set_ylim(max(len(labels), 1) - 0.4, -0.6)
    ax.tick_params(axis="y", length=0)
    if how.log:
        ax.set_xscale("log")
    return ax


def _frequencies(counts: Counter[Any], name: str, how: PlotOptions) -> "Axes":
    bars = [(str(value) or '""', count) for value, count in counts.most_common()]
    if len(bars) > _MOST_BARS + 1:
        rest = bars[_MOST_BARS:]
        bars[_MOST_BARS:] = [(f"({len(rest):,} others)", sum(count for _, count in rest))]
    ax = _bar_axes([label for label, _ in bars], how)
    ax.barh(range(len(bars)), [count for _, count in bars], **how.style)
    if not how.log:
        ax.locator_params(axis="x", integer=True)
    ax.set_xlabel("count")
    ax.set_ylabel(name, **_LITERAL)
    return ax


def _shares(column: ColumnSummary, below: Sequence[Branch]) -> Iterator[tuple[str, int, int]]:
    """Each innermost column's stored and in-memory bytes, and what holds the columns together."""
    stored, memory = column.stored_bytes or 0, column.memory_bytes or 0
    for branch in below:
        yield from _shares(branch.column, () if branch.is_family else branch.children)
        stored -= branch.column.stored_bytes or 0
        memory -= branch.column.memory_bytes or 0
    if not below:
        yield column.name, stored, memory
    elif stored or memory:
        yield f"{column.name} ({'offsets' if column.lists else 'index'})".strip(), stored, memory


def _bytes(overview: Overview, how: PlotOptions) -> "Axes":
    root = overview.root
    if root.stored_bytes is None:
        raise AwkzarrError(
            f"{overview.view.name}: the sizes of its fields are not known. Name a column to plot."
        )
    bars = sorted(_shares(root, branches.below(root)), key=lambda bar: -bar[1])
    sizes = [wording.size(stored) for _, stored, _ in bars]
    if len(bars) > _MOST_BARS + 1:
        _, rest, in_memory = zip(*bars[_MOST_BARS:], strict=True)
        # Their memory is given in words, as its bar would often dwarf all others.
        bars[_MOST_BARS:] = [(f"({len(rest):,} others)", sum(rest), 0)]
        sizes[_MOST_BARS:] = [
            f"{wording.size(sum(rest))}; {wording.size(sum(in_memory))} in memory"
        ]
    labels, stored, memory = zip(*bars, strict=True)
    ax, places = _bar_axes(labels, how), range(len(bars))
    ax.barh(places, memory, 0.75, color="#88888844", label="in memory")
    drawn = ax.barh(places, stored, **{"height": 0.75, "label": "stored", **how.style})
    ax.bar_label(drawn, sizes, padding=3, fontsize="small")
    ax.xaxis.set_major_formatter(lambda nbytes, _: wording.size(nbytes).replace(".0 ", " "))
    if not how.log:
        ax.locator_params(axis="x", nbins=6)
    ax.margins(x=0.12)
    ax.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=2, frameon=False, borderaxespad=0)
    return ax
