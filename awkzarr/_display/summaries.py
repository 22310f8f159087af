"""The statistics that the views show: a `ColumnSummary` per column, an `Overview` per dataset.

They are made from the totals of the stored nodes. A field with its options and lists is several
nodes, but one column.
"""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from awkzarr._core.errors import AwkzarrError
from awkzarr._core.layout import logical, ndarrays
from awkzarr._core.layout.logical import Decimal, LogicalType, Ordered, Quantity
from awkzarr._core.layout.node import Buffer, DType, Kind, Node, Path
from awkzarr._core.layout.node_statistics import Summary, of_equal_lengths
from awkzarr._core.layout.traversal import walk
from awkzarr._core.parts.buffers import StoredBuffer
from awkzarr._core.progress import Progress
from awkzarr._core.read import batches
from awkzarr._core.read.view import View
from awkzarr._core.statistics import histograms
from awkzarr._core.statistics.totals import StoredSize, Totals

_TEXT_TYPES = {Kind.STRING: "string", Kind.BYTESTRING: "bytes"}
_UNITS_KEYS = ("units", "unit", "__units__")
# Small parts store no histogram, so show one only if it covers this share of a column's values.
_LEAST_SAMPLED = 0.9

# A notebook calls `repr` unasked, so it adds up only as many statistics as take about a second.
_QUICK_PARTS = 1_000
_QUICK_NODES = 60_000
_STRETCH_BYTES = 32 << 20


@dataclass(frozen=True, kw_only=True)
class LengthSummary:
    """The lengths of the lists at one depth of a column, or of the column's strings.

    Attributes
    ----------
    count, missing, empty
        How many lists there are, how many None stand in place of one, and how many have no items.
    min, mean, max
        The least, mean and greatest length; None if there are no lists.
    histogram, bin_width
        `histogram[i]` counts the lists with `length // bin_width == i`.
    regular
        Whether the type fixes the length.
    """

    count: int
    missing: int
    empty: int
    min: int | None
    mean: float | None
    max: int | None
    histogram: tuple[int, ...]
    bin_width: int
    regular: bool


@dataclass(frozen=True, kw_only=True)
class ColumnSummary:
    """What is known of one column without reading it. A statistic that is not known is None.

    Attributes
    ----------
    name, path
        The fields that lead to the column, joined by dots and as a tuple. A union's member adds
        `<0>`, `<1>` and so on to the name, and nothing to the path.
    type
        The column's type, with a name or the word `record` in place of a record's fields. A logical
        type appears by its name, such as `decimal(5, 2)` or `time in Asia/Tokyo`.
    doc, units
        `doc` is the parameter `__doc__`. `units` is a quantity's units with any calendar and scale
        factor, or else the parameter `units`.
    count
        How many innermost values or records the column has, not counting None.
    missing
        How many None the column has, at any depth.
    min, max
        The range of numbers and times, ignoring NaN and NaT. For long doubles, these are the
        doubles just outside the range. Times with a zone are in UTC here, and are shown in their
        zone. `Dataset.describe` also gives the range of decimals, and of ordered categories by
        their order.
    nan
        How many floats are NaN, or how many times are NaT. `count` includes them.
    bin_shares, bin_edges
        About what share of the numbers lies in each bin, from a sample. Both are empty unless nine
        in ten of the numbers lie in parts where the column has at least 100,000 values.
    true
        How many booleans are true.
    shapes
        For "awkzarr.ndarray" records, a pair of shapes for each rank that occurs: the least and
        the greatest length of each axis.
    lists
        A `LengthSummary` for each depth of lists, outermost first.
    strings
        A `LengthSummary` of the column's strings, in bytes.
    stored_bytes, memory_bytes
        The size of the column and all columns below it. Offsets that columns share are stored once,
        and count for the first column. In a bundled part the stored size is an estimate: columns
        that share an array split its size in proportion to their numbers of items.
    fields, members
        The columns directly below this column: a record's fields, or a union's members.
    """

    name: str
    path: Path
    type: str
    doc: str | None = None
    units: str | None = None
    count: int | None = None
    missing: int | None = None
    min: Any = None
    max: Any = None
    nan: int | None = None
    bin_shares: tuple[float, ...] = ()
    bin_edges: tuple[float, ...] = ()
    true: int | None = None
    shapes: tuple[tuple[tuple[int, ...], tuple[int, ...]], ...] | None = None
    lists: tuple[LengthSummary, ...] = ()
    strings: LengthSummary | None = None
    stored_bytes: int | None = None
    memory_bytes: int | None = None
    fields: tuple["ColumnSummary", ...] = field(default=(), repr=False)
    members: tuple["ColumnSummary", ...] = field(default=(), repr=False)
    #: The logical types of the column's lists and values, outermost first.
    _logical: tuple[LogicalType, ...] = field(default=(), repr=False)
    _holds_times: bool = field(default=False, repr=False)


def walk_columns(column: ColumnSummary) -> Iterator[ColumnSummary]:
    """Yield a column and all the columns below it, parents first."""
    return walk(column, lambda one: (*one.fields, *one.members))


def is_plain_record(column: ColumnSummary) -> bool:
    """Whether a column holds records, outside any list and never None."""
    return bool(column.fields) and not (column.lists or column.missing)


def holds_ndarrays(column: ColumnSummary) -> bool:
    return column.type.endswith(ndarrays.NAME)


def alternatives(column: ColumnSummary) -> list[ColumnSummary]:
    """Return the members of a union, through nested unions, or else just the column itself."""
    return [one for one in walk(column, lambda one: one.members) if not one.members]


def record_fields(column: ColumnSummary) -> list[ColumnSummary]:
    """Return the fields of a column's records, including records that are members of a union."""
    return [field for one in alternatives(column) for field in one.fields]


@dataclass
class _Depth:
    """One level of a column's type, as in `option[var * ...]`: options, then a list or value."""

    optional: bool = False
    categorical: bool = False
    missing: int = 0
    word: str = ""
    kinds: list[LogicalType] = field(default_factory=list)

    def spell(self, inner: str | None) -> str:
        """Return this level's type as text, around `inner`, the text of the next level if any."""
        text = self.word if inner is None else f"{self.word} * {inner}"
        # Only some logical types replace the type's name: a quantity shows as the column's units,
        # and `Ordered` replaces the word "categorical".
        if named := [k for k in self.kinds if k.replaces_type_name]:
            text, inner = str(named[0]), None
        if self.optional:
            text = f"?{text}" if inner is None else f"option[{text}]"
        word = Ordered() if Ordered() in self.kinds else "categorical"
        return f"{word}[{text}]" if self.categorical else text


def _lengths(summary: Summary, missing: int, *, regular: bool = False) -> LengthSummary:
    low, high = summary.range or (None, None)
    return LengthSummary(
        count=summary.count,
        missing=missing,
        empty=summary.empty,
        min=None if low is None else int(low),
        mean=summary.total / summary.count if summary.count else None,
        max=None if high is None else int(high),
        histogram=summary.bins,
        bin_width=1 << summary.shift,
        regular=regular,
    )


def _extremes(summary: Summary, dtype: DType) -> list[Any]:
    if summary.range is None or (summary.bound and summary.range == (-math.inf, math.inf)):
        return [None, None]
    if dtype.kind in "mM":
        return list(np.array(summary.range, np.int64).view(dtype))
    # A part may hold integers where the dataset has floats.
    return [float(one) if dtype.kind == "f" else one for one in summary.range]


def _parameter(nodes: Sequence[Node], keys: Sequence[str]) -> str | None:
    found = (node.parameters.get(key) for node in nodes if node.parameters for key in keys)
    return next((str(value) for value in found if value not in (None, "")), None)


def is_decimal(node: Node) -> bool:
    return node.kind is Kind.STRING and Decimal.of(node.parameters) is not None


def _units(chain: "_Chain") -> str | None:
    named = (str(kind) for kind in chain.kinds if isinstance(kind, Quantity))
    return next(named, None) or _parameter(chain.nodes, _UNITS_KEYS)


def _is_record(node: Node) -> bool:
    return not node.is_wrapper and node.kind in (Kind.RECORD, Kind.TUPLE)


class _Chain:
    """The options and lists of one column, followed down to `end`: its values, records or union."""

    def __init__(self, totals: Totals, prefix: Path, count: int) -> None:
        self.depths, self.lists = [_Depth()], list[LengthSummary]()
        self.nodes: list[Node] = []
        self.stored_bytes = self.memory_bytes = 0
        while True:
            node, depth, summary, below = totals.node, self.depths[-1], totals.summary, 0
            self.nodes.append(node)
            depth.kinds += logical.all_of(node.parameters)
            self.stored_bytes += totals.stored_bytes
            self.memory_bytes += totals.memory_bytes
            if node.is_wrapper:
                depth.optional |= node.is_option
                depth.categorical |= node.parameters.get("__array__") == "categorical"
                depth.missing += summary.missing
                count = summary.count - summary.missing
            elif node.kind is Kind.LIST and node.children:
                self.enter(summary, node.describe().get("size"))
                count = summary.total
            elif prefix and _is_record(node) and prefix[0] in node.labels:
                # Selecting a field drops the record around it, and so that record's parameters.
                below, prefix, self.nodes = node.labels.index(prefix[0]), prefix[1:], []
                depth.kinds = []
            else:
                break
            totals = totals.children[below]
        self.end, self.prefix, self.count = totals, prefix, count
        self.kinds = tuple(kind for node in self.nodes for kind in logical.all_of(node.parameters))

    def enter(self, summary: Summary, size: int | None) -> None:
        depth = self.depths[-1]
        depth.word = "var" if size is None else str(size)
        self.lists.append(_lengths(summary, depth.missing, regular=size is not None))
        self.depths.append(_Depth())

    def type(self, word: str) -> str:
        self.depths[-1].word = word
        text = self.depths[-1].spell(None)
        for depth in reversed(self.depths[:-1]):
            text = depth.spell(text)
        return text


def _leaf(chain: _Chain) -> tuple[str, dict[str, Any]]:
    """Return the type's name and the statistics of a column of numbers, booleans or times."""
    node, summary = chain.end.node, chain.end.summary
    form, (dtype,) = node.describe(), node.dtypes()
    shape = form.get("inner_shape", ())
    count = summary.count // math.prod(shape) if shape and all(shape) else chain.count
    for size in shape:
        # The logical types of a multidimensional leaf belong to its items, not to its axes.
        kinds, chain.depths[-1].kinds = chain.depths[-1].kinds, []
        chain.enter(of_equal_lengths(count, size), size)
        chain.depths[-1].kinds = kinds
        chain.count = count = count * size
    low, high = _extremes(summary, dtype)
    # The count of true rows is unknown if rows share stored booleans, as in a categorical: the
    # statistics count each stored value only once.
    true = summary.total if dtype.kind == "b" and summary.count == chain.count else None
    # Floats or times without a range are all NaN or NaT, even if no count of NaN is stored.
    nan = summary.count if dtype.kind in "fmM" and summary.range is None else summary.nan
    found = {"min": low, "max": high, "true": true, "nan": nan}
    return form["primitive"], found | _histogram(chain.end)


def _histogram(totals: Totals) -> dict[str, Any]:
    summary = totals.summary
    found = histograms.merged(totals.histograms, summary)
    if found is None or found.counts.sum() < _LEAST_SAMPLED * (summary.count - (summary.nan or 0)):
        return {}
    shares = (found.counts / found.counts.sum()).tolist()
    return {"bin_shares": tuple(shares), "bin_edges": tuple(found.bins.edges())}


def _column_of(
    totals: Totals,
    count: int,
    name: str = "",
    path: Path = (),
    prefix: Path = (),
    order: Sequence[str] | None = None,
) -> ColumnSummary:
    """Summarise a node of `count` items, as `array[prefix][order]` would select its fields."""
    chain = _Chain(totals, prefix, count)
    end, node = chain.end, chain.end.node
    found: dict[str, Any] = {}
    below: tuple[ColumnSummary, ...] = ()
    if node.kind in _TEXT_TYPES:
        word = _TEXT_TYPES[node.kind]
        # Decimals are stored as strings, whose lengths would tell the user nothing.
        if not any(isinstance(kind, Decimal) for kind in chain.kinds):
            found["strings"] = _lengths(end.summary, chain.depths[-1].missing)
        chain.stored_bytes += end.children[0].stored_bytes
        chain.memory_bytes += end.children[0].memory_bytes
    elif node.is_union:
        found["members"] = below = tuple(
            _column_of(member, member.count, f"{name}<{i}>", path, chain.prefix, order)
            for i, member in enumerate(end.children)
        )
        word = f"union[{', '.join(member.type for member in below)}]"
        # A union has no option around it: its None are counted in its members.
        none = sum(one.summary.missing for one in end.children if one.node.is_option)
        chain.depths[-1].missing += none
        chain.count -= none
    elif _is_record(node):
        pairs = [(str(key), one) for key, one in zip(node.labels, end.children, strict=True)]
        if order is not None:
            places = {key: i for i, key in enumerate(order)}
            pairs.sort(key=lambda pair: places.get(pair[0], len(places)))
        found["fields"] = below = tuple(
            _column_of(one, chain.count, f"{name}.{key}" if name or path else key, (*path, key))
            for key, one in pairs
        )
        word = node.parameters.get("__record__") or node.kind.value
        found["shapes"] = end.summary.shapes
    elif node.kind is Kind.UNKNOWN:
        word = "unknown"
    else:
        word, found = _leaf(chain)
        if not all(kind.sorts_as_stored for kind in chain.kinds):
            found |= {"min": None, "max": None, "bin_shares": (), "bin_edges": ()}
    return ColumnSummary(
        name=name,
        path=path,
        type=chain.type(word),
        doc=_parameter(chain.nodes, ["__doc__"]),
        units=_units(chain),
        _logical=chain.kinds,
        _holds_times=node.kind in (Kind.DATETIME, Kind.TIMEDELTA),
        count=chain.count,
        missing=sum(depth.missing for depth in chain.depths),
        lists=tuple(chain.lists),
        stored_bytes=chain.stored_bytes + sum(one.stored_bytes or 0 for one in below),
        memory_bytes=chain.memory_bytes + sum(one.memory_bytes or 0 for one in below),
        **found,
    )


def _types_only(column: ColumnSummary) -> ColumnSummary:
    return ColumnSummary(
        name=column.name,
        path=column.path,
        type=column.type,
        doc=column.doc,
        units=column.units,
        _logical=column._logical,
        _holds_times=column._holds_times,
        fields=tuple(map(_types_only, column.fields)),
        members=tuple(map(_types_only, column.members)),
    )


def _without_stored_bytes(column: ColumnSummary) -> ColumnSummary:
    fields, members = (
        tuple(map(_without_stored_bytes, x)) for x in (column.fields, column.members)
    )
    return replace(column, stored_bytes=None, fields=fields, members=members)


@dataclass(frozen=True)
class Overview:
    """All that the views show of a dataset. `root` is the summary of the rows themselves."""

    view: View
    root: ColumnSummary
    #: Why the statistics are missing or inexact, if they are.
    note: str | None = None
    #: Whether `note` reports an error.
    failed: bool = False
    #: The number of stored objects; None unless `with_objects` has counted them.
    objects: int | None = None

    @property
    def rows(self) -> int:
        return self.view.length

    @property
    def parts(self) -> int | None:
        is_whole = self.view.rows is None and not self.view.cut_source
        return self.view.source.part_count if is_whole else None


def _root(view: View, totals: Totals) -> ColumnSummary:
    return _column_of(totals, totals.count, prefix=view.prefix, order=view.order)


def outline(view: View, note: str | None = None, *, failed: bool = False) -> Overview:
    """Return an overview with types but no statistics. Nothing is read."""
    return Overview(view, _types_only(_root(view, Totals(view.node))), note, failed)


def outdated_rows(view: View) -> int:
    """Return how many deleted or replaced rows are still stored, and so are in the statistics."""
    return view.source.stored_length - view.length - view.source.grown_lists().total()


def _without_lengths(column: ColumnSummary, prefix: Path, grown: Collection[Path]) -> ColumnSummary:
    """Blank the lengths of lists that have gained items, as each part knows only its own share."""
    if column.lists and any((*prefix, *column.path)[: len(one)] == one for one in grown):
        unknown = replace(column.lists[0], min=None, mean=None, max=None, histogram=())
        return replace(column, lists=(unknown, *column.lists[1:]))
    fields = tuple(_without_lengths(one, prefix, grown) for one in column.fields)
    return replace(column, fields=fields)


def full_overview(view: View) -> Overview:
    """Return an overview with the stored statistics, which takes reading every part document."""
    if view.rows is not None:
        return outline(view, "This is a selection of rows. describe() reads them for statistics.")
    if view.cut_source:
        return outline(view, "This is a selection of items. describe() reads them for statistics.")
    if view.source.part_count is None:
        return outline(view, "No statistics are stored for this data.")
    totals = Totals(view.node)
    for tree in view.source.stored_trees():
        totals.add(tree, tree.length, _stored_sizes())
    if not all(one.known for one in walk(totals)):
        return outline(view, "Some of its parts have no statistics.")
    root, note = _root(view, totals), None
    if outdated := outdated_rows(view):
        if root.shapes is not None:
            # A grid's cells start as None, and would count as missing even after being set.
            root = replace(root, missing=None)
        note = (
            f"The figures below still count {outdated:,} deleted or replaced "
            f"row{'s' * (outdated != 1)}. "
            "describe() gives exact ones, and awkzarr.compact stores them."
        )
    if grown := view.source.grown_lists():
        root = _without_lengths(root, view.prefix, grown)
        note = note or (
            "Lists have gained items. describe() gives their lengths, and awkzarr.compact stores "
            "those."
        )
    return Overview(view, root, note)


def with_objects(overview: Overview) -> Overview:
    """Add the number of stored objects to an overview, unless it has only some rows or columns."""
    if overview.parts is None or overview.view.kept is not None:
        return overview
    return replace(overview, objects=overview.view.source.object_count())


def has_exact_statistics(view: View) -> bool:
    """Whether the stored statistics, if there are any, cover exactly the view's rows."""
    return view.rows is None and not view.cut_source and view.source.stored_length == view.length


def exact_overview(view: View) -> Overview:
    """Return an overview of just the view's rows, reading them if stored statistics cover more."""
    if has_exact_statistics(view):
        return full_overview(view)
    totals = Totals(view.node)
    with Progress(None, "Describing") as progress:
        for tree in batches.trees(view, view.all, _STRETCH_BYTES, progress):
            totals.add_in_memory(tree)
    if not all(one.known for one in walk(totals)):
        return outline(view, "Its rows share their content too often for it to be counted.")
    return Overview(view, _without_stored_bytes(_root(view, totals)))


def _stored_sizes() -> StoredSize:
    """Return a function that sizes one part's buffers. Shared offsets count only once."""
    charged: set[tuple[str, int, int]] = set()

    def size(buffer: Buffer) -> int:
        if not isinstance(buffer, StoredBuffer):
            return 0
        if (place := (buffer.array.entry.path, buffer.start, buffer.length)) in charged:
            return 0
        charged.add(place)
        return buffer.stored_bytes

    return size


def quick_overview(view: View) -> Overview:
    """Return `full_overview`, or only the types and a note if that would be slow or fails."""
    if view.rows is None and not view.cut_source and (parts := view.source.part_count or 0) > 1:
        nodes = sum(1 for _ in walk(view.source.node))
        if parts > _QUICK_PARTS or parts * nodes > _QUICK_NODES:
            return outline(
                view,
                f"describe() adds up the statistics of its {parts:,} parts. "
                "awkzarr.compact makes fewer parts.",
            )
    try:
        return with_objects(full_overview(view))
    except (AwkzarrError, OSError) as error:
        return outline(view, f"No statistics. {type(error).__name__}: {error}", failed=True)
