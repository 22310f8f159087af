"""The one converter from Python's values to layouts.

It works a column at a time, so the type of a value depends on its own column alone. The lists,
records, options and unions are those that `ak.from_iter` makes. But that rounds large integers,
cuts keys at a NUL, takes arrays apart item by item, and knows no logical type.
"""

import sys
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum, auto
from functools import lru_cache, reduce
from itertools import chain, combinations, compress, islice, repeat
from operator import itemgetter
from types import NoneType
from typing import Any
from uuid import UUID

import awkward as ak
import numpy as np
from awkward.contents import Content

# numpy_in imports this module in turn: an ndarray can hold objects, which can hold ndarrays.
from awkzarr._adapters import foreign_values, numpy_in, python_scalars
from awkzarr._core.errors import TypeMismatchError, column_name, printable
from awkzarr._core.layout import builders, common_form, forms, logical
from awkzarr._core.layout.builders import group_by, lengths, objects
from awkzarr._core.layout.join import mergeable
from awkzarr._core.layout.node import Path
from awkzarr._core.layout.traversal import walk
from awkzarr._core.layout.unions import MAX_MEMBERS

# JOINED: The kinds of Python value. The values of one kind in a column make one member of its
# union.


_TABLE_MEMBERS = ("columns", "keys", "__dataframe__", "__arrow_c_stream__")


class Kind(Enum):
    """The kinds but those of single values, each of which is its function in `objects.py`."""

    MISSING = auto()
    #: pandas' NaT: a time among times, a duration among durations, and else missing.
    NAT = auto()
    #: A dict or a namedtuple.
    RECORD = auto()
    #: Tuples of each length are a kind of their own, which is that length.
    TUPLE = auto()
    #: A Python list or an ndarray.
    LIST = auto()
    FOREIGN_COLUMN = auto()
    FOREIGN_SCALAR = auto()
    DATA_ARRAY = auto()
    #: Stands for a value of another kind, as a set does for a list and a tensor for an ndarray.
    INDIRECT = auto()
    TABLE = auto()
    UNKNOWN = auto()


# The first match holds, since a bool is an int, a datetime a date, and NumPy's duration a number.
_BY_CLASS: list[tuple[tuple[type, ...], Hashable]] = [
    ((NoneType, type(np.ma.masked)), Kind.MISSING),
    ((bool, np.bool_), python_scalars.booleans),
    ((timedelta, np.timedelta64), python_scalars.durations),
    ((int, float, complex, np.number), python_scalars.numbers),
    ((str,), python_scalars.strings),
    ((bytes, bytearray, memoryview), python_scalars.bytestrings),
    ((datetime, np.datetime64), python_scalars.instants),
    ((date,), python_scalars.dates),
    ((time,), python_scalars.times_of_day),
    ((Decimal,), python_scalars.decimals),
    ((UUID,), python_scalars.uuids),
    ((dict,), Kind.RECORD),
    ((list, np.ndarray), Kind.LIST),
    ((np.void,), Kind.INDIRECT),
]
_BY_LIBRARY: list[tuple[foreign_values.Classes, Kind]] = [
    (foreign_values.SCALARS, Kind.FOREIGN_SCALAR),
    (foreign_values.COLUMNS, Kind.FOREIGN_COLUMN),
    (foreign_values.DATA_ARRAYS, Kind.DATA_ARRAY),
]


@lru_cache(maxsize=1024)
def kind_of(cls: type) -> Hashable:
    """The kind of the values of a class."""
    if pandas := sys.modules.get("pandas"):
        if cls is type(pandas.NA):
            return Kind.MISSING
        if cls is type(pandas.NaT):
            return Kind.NAT
    for classes, kind in _BY_CLASS:
        if issubclass(cls, classes):
            return kind
    if issubclass(cls, tuple):
        return Kind.RECORD if hasattr(cls, "_asdict") else Kind.TUPLE
    for names, kind in _BY_LIBRARY:
        if foreign_values.is_among(cls, names):
            return kind
    if any(hasattr(cls, name) for name in _TABLE_MEMBERS):
        return Kind.TABLE
    is_list = issubclass(cls, Iterable) or (hasattr(cls, "__getitem__") and hasattr(cls, "__len__"))
    converts = any(hasattr(cls, name) for name in ("__array__", "tolist", "to_list"))
    return Kind.INDIRECT if is_list or converts else Kind.UNKNOWN


def is_scalar(value: Any) -> bool:
    """Whether a value has no items that could be the rows of a column."""
    kind = kind_of(value.__class__)
    if kind is Kind.FOREIGN_SCALAR:
        return not foreign_values.is_among(type(value), {"awkward": ("Record",)})
    return kind in (Kind.MISSING, Kind.NAT) or not isinstance(kind, Kind)


def direct(value: object) -> object:
    """The list, dict, ndarray or scalar that a value of the kind `INDIRECT` stands for."""
    if isinstance(value, np.void):
        names = value.dtype.names
        return value.tobytes() if names is None else {name: value[name] for name in names}
    if not (
        foreign_values.is_among(type(value), foreign_values.TENSORS)
        or foreign_values.has_numpy_values(value)
    ):
        for name in ("tolist", "to_list"):
            if hasattr(type(value), name):
                return getattr(value, name)()
        if not hasattr(type(value), "__array__"):
            return list(value)  # type: ignore[call-overload]
    array = foreign_values.as_ndarray(value)
    return array if array.ndim else array[()]


# JOINED: Copies of what an iterator gives, as it may fill the same objects again for its next item.


_BUILT_IN = frozenset({NoneType, bool, int, float, complex, str, bytes})


class Copier:
    """Makes deep copies that convert as the originals would have at that time."""

    def __init__(self) -> None:
        #: All values so far were of the classes that a layout's `to_list` gives back.
        self.saw_only_built_ins = True

    def items(self, values: Iterable[Any]) -> list[Any]:
        return [one if type(one) in _BUILT_IN else self._copy(one) for one in values]

    def _copy(self, value: Any) -> Any:
        cls = type(value)
        if cls is dict:
            found = value.copy()
            for key in value:
                if type(value[key]) not in _BUILT_IN:
                    found[key] = self._copy(value[key])
            return found
        if cls is list:
            for one in value:
                if type(one) not in _BUILT_IN:
                    return self.items(value)
            return value.copy()
        if cls is tuple:
            return tuple(self.items(value))
        self.saw_only_built_ins = False
        return self._copy_other(value)

    def _copy_other(self, value: Any) -> Any:
        if isinstance(value, np.ndarray) and value is not np.ma.masked:
            if value.dtype.kind != "O" or np.ma.isMaskedArray(value):
                return value.copy()
            return objects(self.items(value.flat), value.size).reshape(value.shape)
        match kind_of(value.__class__):
            case Kind.RECORD:
                return self._copy(dict(value) if isinstance(value, dict) else value._asdict())
            case Kind.TUPLE:
                return tuple(self.items(value))
            case Kind.LIST:
                return self.items(value)
            case Kind.INDIRECT if isinstance(value, Iterator):
                return self.items(value)
            case Kind.INDIRECT:
                return self._copy(direct(value))
            case Kind.FOREIGN_COLUMN:
                return foreign_values.copied(value)
            case Kind.DATA_ARRAY:
                return value.copy()
        return bytes(value) if isinstance(value, bytearray | memoryview) else value


# How many of an iterator's rows are held as Python objects before they become a layout. More
# would outlive the garbage collector's cheap rounds.
_ROWS_AT_ONCE = 500
_MAX_NESTING = 200
# A list that contains itself is looked for at this depth, or before it makes so many items.
_SUSPECT_DEPTH, _SUSPECT_ITEMS = 8, 1 << 24
_TOO_DEEP = "a row contains itself, or is nested too deeply"


def from_rows(rows: Iterable[Any], path: Path = ()) -> Content:
    """The layout of some rows. An iterator is gone through once. `path` is for messages."""
    try:
        if isinstance(rows, list | tuple):
            return _column(rows, path, 0)
        return _from_iterator(iter(rows), path)
    except RecursionError:
        raise ValueError(_TOO_DEEP) from None


def _from_iterator(rows: Iterator[Any], path: Path) -> Content:
    """The layout that a list of the rows would get. Plain rows are never all held as objects."""
    copier, pieces = Copier(), list[Content]()
    while len(some := copier.items(islice(rows, _ROWS_AT_ONCE))) == _ROWS_AT_ONCE:
        if not (copier.saw_only_built_ins and _joins_simply(piece := _column(some, path, 0))):
            some += copier.items(rows)
            break
        pieces.append(piece)
        some.clear()
    if pieces and copier.saw_only_built_ins and len(some) < _ROWS_AT_ONCE:
        with suppress(TypeMismatchError):
            whole = common_form.concatenated_layouts([*pieces, _column(some, path, 0)], path)
            if _joins_simply(whole):
                return whole
    return _column([*chain.from_iterable(one.to_list() for one in pieces), *some], path, 0)


def _joins_simply(layout: Content) -> bool:
    """Whether a join gives this form only where a list of all the rows would."""
    return not any(node.is_union for node in walk(forms.from_form(layout.form)))


def _column(items: Sequence[Any], path: Path, depth: int) -> Content:
    """The layout of the values at one place in the rows, `depth` lists and records down."""
    classes = set(map(type, items))
    kinds = {cls: kind_of(cls) for cls in classes}
    if Kind.INDIRECT in kinds.values():
        return _column([_direct(one, kinds[type(one)]) for one in items], path, depth)
    if Kind.DATA_ARRAY in kinds.values():
        return _data_arrays(items, kinds, path, depth)
    if _has_arrays_as_scalars(items, kinds, depth):
        return _column(
            [one[()] if isinstance(one, np.ndarray) else one for one in items], path, depth
        )
    if depth == _SUSPECT_DEPTH:
        _check_nesting(items)
    _settle(kinds)
    found = set(kinds.values())
    present = _present(items, kinds)
    if present is not None:
        rest = _column(list(compress(items, present)), path, depth)
        return builders.optional_members(np.frombuffer(present, bool), rest)
    if len(found) == 1 and Kind.TUPLE not in found:
        return _of_one_kind(found.pop(), items, classes, path, depth)
    return _of_several_kinds(items, kinds, path, depth) if items else ak.contents.EmptyArray()


def _direct(item: Any, kind: Hashable) -> Any:
    if kind is not Kind.INDIRECT:
        return item
    return Copier().items(item) if isinstance(item, Iterator) else direct(item)


def _has_arrays_as_scalars(items: Sequence[Any], kinds: dict[type, Hashable], depth: int) -> bool:
    """Whether a column's ndarrays all have no axis, and stand for their one value each.

    They do inside rows and beside other values. Rows that are all ndarrays are cells.
    """
    arrays = {
        cls for cls, kind in kinds.items() if kind is Kind.LIST and issubclass(cls, np.ndarray)
    }
    if not arrays or not (depth or set(kinds.values()) - {Kind.LIST, Kind.MISSING}):
        return False
    return not any(one.ndim for one in items if type(one) in arrays)


def _settle(kinds: dict[type, Hashable]) -> None:
    """Give the classes whose kind depends on the rest of their column that kind."""
    found = set(kinds.values())
    for cls, kind in kinds.items():
        if kind is Kind.NAT:
            others = found - {Kind.NAT, Kind.MISSING} or {python_scalars.instants}
            times = (
                one for one in (python_scalars.instants, python_scalars.durations) if one in others
            )
            kinds[cls] = next(times, Kind.MISSING)
        elif kind is python_scalars.numbers and python_scalars.decimals in found:
            kinds[cls] = python_scalars.decimals if issubclass(cls, int | np.integer) else kind
        elif kind is python_scalars.dates and np.datetime64 in kinds and datetime not in kinds:
            kinds[cls] = python_scalars.instants


def _present(items: Sequence[Any], kinds: dict[type, Hashable]) -> bytes | None:
    """A byte for each item, which is 0 if the item is missing. None if no item is."""
    if python_scalars.decimals in kinds.values():
        items = [None if isinstance(one, Decimal) and one.is_nan() else one for one in items]
        kinds = kinds | {type(None): Kind.MISSING}
    elif Kind.MISSING not in kinds.values():
        return None
    is_present = {cls: kind is not Kind.MISSING for cls, kind in kinds.items()}
    present = bytes(map(is_present.__getitem__, map(type, items)))
    return present if 0 in present else None


def _of_one_kind(
    kind: Any, items: Sequence[Any], classes: set[type], path: Path, depth: int
) -> Content:
    match kind:
        case Kind.RECORD:
            return _records(items, classes, path, depth)
        case int():
            slots = ((at, list(map(itemgetter(at), items))) for at in range(kind))
            contents = [_column(slot, (*path, str(at)), depth + 1) for at, slot in slots]
            return ak.contents.RecordArray(contents, None, len(items))
        case Kind.LIST if any(issubclass(cls, np.ndarray) for cls in classes):
            return _arrays(items, classes, path, depth)
        case Kind.LIST:
            return _lists(items, path, depth)
        case Kind.FOREIGN_COLUMN:
            return _foreign_columns(items, path, depth)
        case Kind.FOREIGN_SCALAR:
            return common_form.concatenated_layouts(
                list(foreign_values.layouts_of_scalars(items)), path
            )
        case Kind.TABLE:
            raise TypeError(
                f"{column_name(path)} holds a {type(items[0]).__name__}, which looks like a "
                "table. Make a dict of it, or give each table to Writer.write."
            )
        case Kind.UNKNOWN:
            raise TypeError(
                f"{column_name(path)} holds a value of the class "
                f"{printable(type(items[0]).__name__)}, which cannot be stored. Convert it to "
                "numbers, text, times, arrays, lists or dicts."
            )
    try:
        return kind(items, classes)
    except python_scalars.Unstorable as why:
        raise ValueError(f"{column_name(path)} {why}.") from None


def _of_several_kinds(
    items: Sequence[Any], kinds: dict[type, Hashable], path: Path, depth: int
) -> Content:
    """A union, whose members come in the order of their first values."""
    if set(kinds.values()) == {Kind.TUPLE} and len(sizes := set(map(len, items))) == 1:
        return _of_one_kind(sizes.pop(), items, set(kinds), path, depth)
    keys = list(map(kinds.__getitem__, map(type, items)))
    if Kind.TUPLE in kinds.values():
        keys = [
            len(one) if key is Kind.TUPLE else key for one, key in zip(items, keys, strict=True)
        ]
    tags = {key: tag for tag, key in enumerate(dict.fromkeys(keys))}
    if len(tags) > MAX_MEMBERS:
        raise TypeError("tuples of many lengths cannot be stored. Use lists or ndarrays.")
    places = group_by(np.fromiter(map(tags.__getitem__, keys), np.int64, len(keys)))
    groups = {key: list(map(items.__getitem__, places[tag].tolist())) for key, tag in tags.items()}
    if Kind.FOREIGN_COLUMN in groups and Kind.LIST in groups:
        # `np.array([])` is float64 by accident, and must not make floats of the columns' integers.
        lists = groups[Kind.LIST]
        groups[Kind.LIST] = [[] if getattr(one, "shape", ()) == (0,) else one for one in lists]
    members = [
        _of_one_kind(kind, some, set(map(type, some)), path, depth) for kind, some in groups.items()
    ]
    is_foreign = groups.keys() & {Kind.FOREIGN_COLUMN, Kind.FOREIGN_SCALAR}
    if is_foreign or any(member.is_union or member.is_option for member in members):
        # Such a member may have the type of the Python values beside it.
        return common_form.concatenated_layouts(members, path, np.argsort(np.concatenate(places)))
    nodes = [forms.from_form(member.form) for member in members]
    for (a, ours), (b, theirs) in combinations(zip(nodes, groups.values(), strict=True), 2):
        if mergeable(a, b):
            # Awkward would merge such members at its next operation, and forget the logical type.
            names = " and ".join(printable(type(some[0]).__name__) for some in (ours, theirs))
            raise ValueError(f"{column_name(path)} has both {names}. Convert them to one type.")
    return builders.union(members, places)


def _records(items: Sequence[Any], classes: set[type], path: Path, depth: int) -> Content:
    """A key that a row lacks is None there."""
    if classes != {dict}:
        items = [dict(one) if isinstance(one, dict) else one._asdict() for one in items]
    names = list(dict.fromkeys(chain.from_iterable(items)))
    if odd := [name for name in names if not isinstance(name, str)]:
        raise TypeError(f"the keys of a row must be strings, not {printable(repr(odd[0]))}")
    fields = [
        _column(list(map(dict.get, items, repeat(name))), (*path, name), depth + 1)
        for name in names
    ]
    # A key may be of a subclass, such as NumPy's string or an enumeration.
    return ak.contents.RecordArray(fields, list(map(str.__str__, names)), len(items))


def _lists(items: Sequence[Any], path: Path, depth: int) -> Content:
    counts = lengths(items)
    if counts.sum() > _SUSPECT_ITEMS and len(set(map(id, items))) < len(items):
        _check_nesting(items)
    return builders.lists(counts, _column(list(chain.from_iterable(items)), path, depth + 1))


def _check_nesting(items: Sequence[Any]) -> None:
    for _ in range(_MAX_NESTING):
        nested = {id(i): i for i in items if isinstance(i, list | tuple | dict)}.values()
        if not nested:
            return
        items = [*chain.from_iterable(i.values() if isinstance(i, dict) else i for i in nested)]
    raise ValueError(_TOO_DEEP)


def _arrays(items: Sequence[Any], classes: set[type], path: Path, depth: int) -> Content:
    """Ndarrays, perhaps beside Python's lists, in the layout that `from_ndarrays` gives them."""
    try:
        cells = _as_cells(items, classes, path, depth)
        layout = numpy_in.cells_layout(cells, set(map(type, cells)))
    except numpy_in.NotRectangularError:
        # No one dtype holds the items, so each is a value of its own.
        taken_apart = [list(one) if isinstance(one, list) or one.ndim else one[()] for one in items]
        return _column(taken_apart, path, depth)
    except ValueError as error:
        error.add_note(f"The arrays are those of {column_name(path)}.")
        raise
    # Only a whole column comes back from `to_numpy` with the dtype that these parameters describe.
    return numpy_in.without_dtype_parameters(layout) if depth else layout


def _as_cells(items: Sequence[Any], classes: set[type], path: Path, depth: int) -> Sequence[Any]:
    """Ndarrays that have a dtype in common, or `NotRectangularError`."""
    if any(issubclass(cls, list) for cls in classes):
        lists = [one for one in items if isinstance(one, list) and one]
        dtype = _dtype_of_lists(_lists(lists, path, depth)) if lists else None
        # An empty list has no say in the dtype or in the shape.
        like = next((one for one in items if not isinstance(one, list) and one.ndim), np.empty(0))
        empty = np.empty((0, *like.shape[1:]), like.dtype)
        items = [
            (numpy_in.rectangular(one, dtype) if one else empty) if isinstance(one, list) else one
            for one in items
        ]
    numpy_in.check_related(items)
    return items


def _dtype_of_lists(layout: Content) -> Any:
    """The dtype of lists that hold only plain numbers, or `NotRectangularError`."""
    while layout.is_list and not layout.parameters:
        layout = layout.content
    if not layout.is_numpy or layout.parameters or layout.dtype.kind in "mM":
        raise numpy_in.NotRectangularError
    return layout.dtype


def _foreign_columns(columns: Sequence[Any], path: Path, depth: int) -> Content:
    """A list for each column. An empty column has no say in the type, unless all are empty."""
    if all(map(foreign_values.has_numpy_values, columns)):
        return _column(list(map(foreign_values.as_ndarray, columns)), path, depth)
    counts = lengths(columns)
    deciding = list(compress(columns, counts)) or columns[:1]
    return builders.lists(
        counts,
        common_form.concatenated_layouts([*foreign_values.layouts_of_columns(deciding)], path),
    )


def _data_arrays(
    items: Sequence[Any], kinds: dict[type, Hashable], path: Path, depth: int
) -> Content:
    """xarray's arrays are ndarrays with units."""
    is_one = [kinds[type(one)] is Kind.DATA_ARRAY for one in items]
    stated = (logical.Quantity.of_attributes(one.attrs) for one in compress(items, is_one))
    try:
        quantity = reduce(logical.Quantity.join, dict.fromkeys(stated))
    except logical.Incompatible as why:
        raise ValueError(f"the arrays of {column_name(path)} do not go together. {why}") from None
    values = [
        direct(foreign_values.with_missing(one)) if own else one
        for one, own in zip(items, is_one, strict=True)
    ]
    return foreign_values.with_quantity(_column(values, path, depth), quantity)
