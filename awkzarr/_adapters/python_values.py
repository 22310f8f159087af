"""The one converter from Python's values to layouts.

It works a column at a time, so the type of a value depends on its own column alone. It makes the
same lists, records, options and unions as `ak.from_iter`. That function is not used, because it
rounds large integers, cuts keys at a NUL, takes arrays apart, and knows no logical type.
"""

import sys
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from decimal import Decimal
from enum import Enum, auto
from functools import lru_cache
from itertools import chain, combinations, compress, groupby, islice, repeat
from operator import itemgetter
from types import NoneType
from typing import Any

import awkward as ak
import numpy as np
from awkward.contents import Content

from awkzarr._adapters import numpy_in, python_scalars
from awkzarr._adapters.contract import Nested, NestedArrays, is_among
from awkzarr._core.errors import TypeMismatchError, column_name, printable
from awkzarr._core.layout import builders, common_form, forms
from awkzarr._core.layout.builders import group_by, lengths, objects
from awkzarr._core.layout.node import Path
from awkzarr._core.layout.traversal import walk
from awkzarr._core.layout.unions import MAX_MEMBERS, mergeable

# How many of an iterator's rows are held as Python objects before they become a layout. Larger
# batches would survive into the garbage collector's older generations, which are slow to scan.
_ROWS_AT_ONCE = 500
_MAX_NESTING = 200
# The converter looks for a list that contains itself when it reaches this depth, or before it
# flattens this many items.
_SUSPECT_DEPTH, _SUSPECT_ITEMS = 8, 1 << 24
_TOO_DEEP = "a row contains itself, or is nested too deeply"
_BUILT_IN = frozenset({NoneType, bool, int, float, complex, str, bytes})
_TABLE_MEMBERS = ("columns", "keys", "__dataframe__", "__arrow_c_stream__")


class Kind(Enum):
    """A kind of Python value. In a column of several kinds, each becomes a member of a union.

    The kind of a scalar is not listed here: it is the scalar's function in `python_scalars.py`.
    """

    MISSING = auto()
    #: pandas' NaT: a time among times, a duration among durations, and otherwise missing.
    NAT = auto()
    #: A dict or a namedtuple.
    RECORD = auto()
    #: Any other tuple. In a union, the tuples of each length are a member of their own.
    TUPLE = auto()
    #: A Python list or an ndarray.
    LIST = auto()
    #: Another library's column, scalar or ndarray with attributes, as its adapter describes them.
    LIBRARY_COLUMN = auto()
    LIBRARY_SCALAR = auto()
    LIBRARY_ARRAY = auto()
    #: A value that is first turned into another kind: a set into a list, a tensor into an ndarray.
    INDIRECT = auto()
    TABLE = auto()
    UNKNOWN = auto()


#: The kind of each class that occurs in a column.
_Kinds = dict[type, Hashable]

_BY_CLASS: list[tuple[tuple[type, ...], Hashable]] = [
    ((NoneType, type(np.ma.masked)), Kind.MISSING),
    *python_scalars.BY_CLASS,
    ((dict,), Kind.RECORD),
    ((list, np.ndarray), Kind.LIST),
    ((np.void,), Kind.INDIRECT),
]


class Converter:
    """Converts Python's values to layouts. `inputs.py` makes the only instance.

    In its methods, `items` are the values at one place in the rows, `path` names that place in
    messages, and `depth` counts the lists and records above it.
    """

    def __init__(
        self, nested: Sequence[Nested | NestedArrays], adapter: Callable[[Any], Content]
    ) -> None:
        """`nested` describes other libraries' values, and `adapter` converts their columns."""
        self._adapter = adapter
        self.kind_of = lru_cache(maxsize=1024)(self._kind_of)
        self.nested_of: Callable[[type], Any] = lru_cache(maxsize=1024)(
            lambda cls: next((one for one in nested if is_among(cls, one.classes)), None)
        )

    def from_rows(self, rows: Iterable[Any], path: Path = ()) -> Content:
        """Return the layout of some rows. An iterator is consumed once."""
        try:
            if isinstance(rows, list | tuple):
                return self._column(rows, path, 0)
            return self._from_iterator(iter(rows), path)
        except RecursionError:
            raise ValueError(_TOO_DEEP) from None

    def is_scalar(self, value: Any) -> bool:
        """Whether a value has no items that could be the rows of a column."""
        kind = self.kind_of(value.__class__)
        if kind is Kind.LIBRARY_SCALAR:
            return not isinstance(value, ak.Record)
        return kind in (Kind.MISSING, Kind.NAT) or not isinstance(kind, Kind)

    def _kind_of(self, cls: type) -> Hashable:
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
        if nested := self.nested_of(cls):
            if isinstance(nested, NestedArrays):
                return Kind.LIBRARY_ARRAY
            return Kind.LIBRARY_SCALAR if nested.is_scalar else Kind.LIBRARY_COLUMN
        if any(hasattr(cls, name) for name in _TABLE_MEMBERS):
            return Kind.TABLE
        is_sequence = hasattr(cls, "__getitem__") and hasattr(cls, "__len__")
        converts = any(hasattr(cls, name) for name in ("__array__", "tolist", "to_list"))
        is_indirect = issubclass(cls, Iterable) or is_sequence or converts
        return Kind.INDIRECT if is_indirect else Kind.UNKNOWN

    def _from_iterator(self, rows: Iterator[Any], path: Path) -> Content:
        """Return the layout that `list(rows)` would get, in less memory where possible.

        Rows are converted a batch at a time. If the batches have unions or other classes than the
        built-in ones, joining them could give another type, so all rows are converted at once.
        """
        copier, pieces = _Copier(self), list[Content]()
        while len(some := copier.items(islice(rows, _ROWS_AT_ONCE))) == _ROWS_AT_ONCE:
            if not copier.saw_only_built_ins or _has_union(piece := self._column(some, path, 0)):
                some += copier.items(rows)
                break
            pieces.append(piece)
            some.clear()
        if pieces and copier.saw_only_built_ins and len(some) < _ROWS_AT_ONCE:
            with suppress(TypeMismatchError):
                last = self._column(some, path, 0)
                whole = common_form.concatenated_layouts([*pieces, last], path)
                if not _has_union(whole):
                    return whole
        earlier = chain.from_iterable(one.to_list() for one in pieces)
        return self._column([*earlier, *some], path, 0)

    def _column(self, items: Sequence[Any], path: Path, depth: int) -> Content:
        """Return the layout of values of any kinds."""
        classes = set(map(type, items))
        kinds = {cls: self.kind_of(cls) for cls in classes}
        if Kind.INDIRECT in kinds.values():
            return self._column([self._direct(one, kinds[type(one)]) for one in items], path, depth)
        if Kind.LIBRARY_ARRAY in kinds.values():
            return self._library_arrays(items, kinds, path, depth)
        if _has_arrays_as_scalars(items, kinds, depth):
            scalars = [one[()] if isinstance(one, np.ndarray) else one for one in items]
            return self._column(scalars, path, depth)
        if depth == _SUSPECT_DEPTH:
            _check_nesting(items)
        _adjust_to_neighbours(kinds)
        found = set(kinds.values())
        present = _present(items, kinds)
        if present is not None:
            rest = self._column(list(compress(items, present)), path, depth)
            return builders.optional_members(np.frombuffer(present, bool), rest)
        if len(found) == 1 and Kind.TUPLE not in found:
            return self._of_one_kind(found.pop(), items, classes, path, depth)
        if not items:
            return ak.contents.EmptyArray()
        return self._of_several_kinds(items, kinds, path, depth)

    def _direct(self, item: Any, kind: Hashable) -> Any:
        if kind is not Kind.INDIRECT:
            return item
        return _Copier(self).items(item) if isinstance(item, Iterator) else _plain_value(item)

    def _of_one_kind(
        self, kind: Any, items: Sequence[Any], classes: set[type], path: Path, depth: int
    ) -> Content:
        """Return the layout of values of one kind. For tuples, `kind` is their length."""
        match kind:
            case Kind.RECORD:
                return self._records(items, classes, path, depth)
            case int():
                slots = ((at, list(map(itemgetter(at), items))) for at in range(kind))
                contents = [self._column(slot, (*path, str(at)), depth + 1) for at, slot in slots]
                return ak.contents.RecordArray(contents, None, len(items))
            case Kind.LIST if any(issubclass(cls, np.ndarray) for cls in classes):
                return self._ndarrays(items, classes, path, depth)
            case Kind.LIST:
                return self._lists(items, path, depth)
            case Kind.LIBRARY_COLUMN:
                return self._library_columns(items, path, depth)
            case Kind.LIBRARY_SCALAR:
                return self._adapted(items, path)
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
        self, items: Sequence[Any], kinds: _Kinds, path: Path, depth: int
    ) -> Content:
        """Return a union with a member for each kind, in the order in which the kinds occur."""
        if set(kinds.values()) == {Kind.TUPLE} and len(sizes := set(map(len, items))) == 1:
            return self._of_one_kind(sizes.pop(), items, set(kinds), path, depth)
        keys = list(map(kinds.__getitem__, map(type, items)))
        if Kind.TUPLE in kinds.values():
            keys = [
                len(one) if key is Kind.TUPLE else key for one, key in zip(items, keys, strict=True)
            ]
        tags = {key: tag for tag, key in enumerate(dict.fromkeys(keys))}
        if len(tags) > MAX_MEMBERS:
            raise TypeError("tuples of many lengths cannot be stored. Use lists or ndarrays.")
        places = group_by(np.fromiter(map(tags.__getitem__, keys), np.int64, len(keys)))
        groups = {
            key: list(map(items.__getitem__, places[tag].tolist())) for key, tag in tags.items()
        }
        if Kind.LIBRARY_COLUMN in groups and Kind.LIST in groups:
            # `np.array([])` is float64 by accident, and must not turn integers into floats.
            lists = groups[Kind.LIST]
            groups[Kind.LIST] = [[] if getattr(one, "shape", ()) == (0,) else one for one in lists]
        members = [
            self._of_one_kind(kind, some, set(map(type, some)), path, depth)
            for kind, some in groups.items()
        ]
        has_library_values = groups.keys() & {Kind.LIBRARY_COLUMN, Kind.LIBRARY_SCALAR}
        if has_library_values or any(member.is_union or member.is_option for member in members):
            # Two kinds may have given one type, as a Series and a list do. A join merges them.
            order = np.argsort(np.concatenate(places))
            return common_form.concatenated_layouts(members, path, order)
        nodes = [forms.from_form(member.form) for member in members]
        for (a, ours), (b, theirs) in combinations(zip(nodes, groups.values(), strict=True), 2):
            if mergeable(a, b):
                # Awkward's next operation would merge these two members and lose the logical type.
                names = " and ".join(printable(type(some[0]).__name__) for some in (ours, theirs))
                raise ValueError(f"{column_name(path)} has both {names}. Convert them to one type.")
        return builders.union(members, places)

    def _records(self, items: Sequence[Any], classes: set[type], path: Path, depth: int) -> Content:
        """Return the layout of dicts and namedtuples. A row gets None for a key that it lacks."""
        if classes != {dict}:
            items = [dict(one) if isinstance(one, dict) else one._asdict() for one in items]
        names = list(dict.fromkeys(chain.from_iterable(items)))
        if odd := [name for name in names if not isinstance(name, str)]:
            raise TypeError(f"the keys of a row must be strings, not {printable(repr(odd[0]))}")
        fields = [
            self._column(list(map(dict.get, items, repeat(name))), (*path, name), depth + 1)
            for name in names
        ]
        # A key may be of a subclass of str, such as NumPy's string or an enumeration.
        return ak.contents.RecordArray(fields, list(map(str.__str__, names)), len(items))

    def _lists(self, items: Sequence[Any], path: Path, depth: int) -> Content:
        counts = lengths(items)
        if counts.sum() > _SUSPECT_ITEMS and len(set(map(id, items))) < len(items):
            _check_nesting(items)
        content = self._column(list(chain.from_iterable(items)), path, depth + 1)
        return builders.lists(counts, content)

    def _ndarrays(
        self, items: Sequence[Any], classes: set[type], path: Path, depth: int
    ) -> Content:
        """Return the layout that `from_ndarrays` gives to ndarrays, and to lists among them."""
        try:
            cells = self._as_cells(items, classes, path, depth)
            layout = numpy_in.cells_layout(cells, set(map(type, cells)), self.from_rows)
        except numpy_in.NotRectangularError:
            # No one dtype holds the items of all arrays, so the arrays are treated as lists.
            lists = [list(one) if isinstance(one, list) or one.ndim else one[()] for one in items]
            return self._column(lists, path, depth)
        except ValueError as error:
            error.add_note(f"The arrays are those of {column_name(path)}.")
            raise
        # `to_numpy` restores a dtype from these parameters only for arrays that are whole rows.
        return numpy_in.without_dtype_parameters(layout) if depth else layout

    def _as_cells(
        self, items: Sequence[Any], classes: set[type], path: Path, depth: int
    ) -> Sequence[Any]:
        """Return the items as ndarrays with a dtype in common, or raise `NotRectangularError`."""
        if any(issubclass(cls, list) for cls in classes):
            lists = [one for one in items if isinstance(one, list) and one]
            dtype = _dtype_of_lists(self._lists(lists, path, depth)) if lists else None
            # An empty list takes the dtype and the inner shape of the first ndarray.
            arrays = (one for one in items if not isinstance(one, list) and one.ndim)
            like = next(arrays, np.empty(0))
            empty = np.empty((0, *like.shape[1:]), like.dtype)
            items = [
                (numpy_in.rectangular(one, dtype) if one else empty)
                if isinstance(one, list)
                else one
                for one in items
            ]
        numpy_in.check_common_dtype(items)
        return items

    def _library_columns(self, columns: Sequence[Any], path: Path, depth: int) -> Content:
        """Return a list for each column. Empty columns decide the type only if all are empty."""
        # Columns of objects need their adapter, since pandas means a missing value by NaN there.
        if all(_has_numpy_dtype(one) and one.dtype.kind != "O" for one in columns):
            return self._column(list(map(np.asarray, columns)), path, depth)
        counts = lengths(columns)
        deciding = list(compress(columns, counts)) or columns[:1]
        return builders.lists(counts, self._adapted(deciding, path))

    def _adapted(self, values: Sequence[Any], path: Path) -> Content:
        """Return other libraries' columns or scalars end to end, as their adapters convert them."""
        layouts = []
        for (cls, _), group in groupby(values, self._type_key):
            nested, run = self.nested_of(cls), list(group)
            column = nested.joined(run) if nested.is_scalar or len(run) > 1 else run[0]
            layouts.append(self._adapter(column))
        return common_form.concatenated_layouts(layouts, path)

    def _type_key(self, value: Any) -> tuple[type, object]:
        return type(value), self.nested_of(type(value)).type_key(value)

    def _library_arrays(
        self, items: Sequence[Any], kinds: _Kinds, path: Path, depth: int
    ) -> Content:
        """Return the layout of values among which are ndarrays with attributes, such as units."""
        nested = next(self.nested_of(cls) for cls in kinds if kinds[cls] is Kind.LIBRARY_ARRAY)
        own = {cls for cls in kinds if self.nested_of(cls) is nested}
        values = [_plain_value(nested.values(one)) if type(one) in own else one for one in items]
        layout = self._column(values, path, depth)
        return nested.typed(layout, [one for one in items if type(one) in own], path)


class _Copier:
    """Makes deep copies of an iterator's rows, since it may refill the same objects later."""

    def __init__(self, converter: Converter) -> None:
        self._converter = converter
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
        match self._converter.kind_of(value.__class__):
            case Kind.RECORD:
                return self._copy(dict(value) if isinstance(value, dict) else value._asdict())
            case Kind.TUPLE:
                return tuple(self.items(value))
            case Kind.LIST:
                return self.items(value)
            case Kind.INDIRECT if isinstance(value, Iterator):
                return self.items(value)
            case Kind.INDIRECT:
                return self._copy(_plain_value(value))
            case Kind.LIBRARY_COLUMN | Kind.LIBRARY_ARRAY:
                return self._converter.nested_of(value.__class__).copied(value)
        return bytes(value) if isinstance(value, bytearray | memoryview) else value


def _plain_value(value: Any) -> object:
    """Return the list, dict, ndarray or scalar that a value of the kind `INDIRECT` stands for."""
    if isinstance(value, np.void):
        names = value.dtype.names
        return value.tobytes() if names is None else {name: value[name] for name in names}
    if not (numpy_in.is_tensor(value) or _has_numpy_dtype(value)):
        for name in ("tolist", "to_list"):
            if hasattr(type(value), name):
                return getattr(value, name)()
        if not hasattr(type(value), "__array__"):
            return list(value)
    array = numpy_in.as_ndarray(value)
    return array if array.ndim else array[()]


def _has_numpy_dtype(value: Any) -> bool:
    """Whether an array-like has a NumPy dtype and is in main memory, so `np.asarray` keeps it."""
    if isinstance(value, ak.Array | Content) or hasattr(type(value), "__cuda_array_interface__"):
        return False
    return isinstance(getattr(value, "dtype", None), np.dtype)


def _has_union(layout: Content) -> bool:
    return any(node.is_union for node in walk(forms.from_form(layout.form)))


def _has_arrays_as_scalars(items: Sequence[Any], kinds: _Kinds, depth: int) -> bool:
    """Whether a column's ndarrays are all 0-d, and are to be stored as scalars.

    They are scalars inside a row, or beside other values. If every row is 0-d, they stay ndarrays.
    """
    arrays = {
        cls for cls, kind in kinds.items() if kind is Kind.LIST and issubclass(cls, np.ndarray)
    }
    if not arrays or not (depth or set(kinds.values()) - {Kind.LIST, Kind.MISSING}):
        return False
    return not any(one.ndim for one in items if type(one) in arrays)


def _adjust_to_neighbours(kinds: _Kinds) -> None:
    """Change, in place, the kinds that depend on the other values of the column.

    NaT joins the times or the durations, integers join decimals, and dates join NumPy's times.
    """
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


def _present(items: Sequence[Any], kinds: _Kinds) -> bytes | None:
    """Return a byte for each item, which is 0 for a missing item; None if no item is missing."""
    if python_scalars.decimals in kinds.values():
        items = [None if isinstance(one, Decimal) and one.is_nan() else one for one in items]
        kinds = kinds | {type(None): Kind.MISSING}
    elif Kind.MISSING not in kinds.values():
        return None
    is_present = {cls: kind is not Kind.MISSING for cls, kind in kinds.items()}
    present = bytes(map(is_present.__getitem__, map(type, items)))
    return present if 0 in present else None


def _check_nesting(items: Sequence[Any]) -> None:
    """Raise `ValueError` if a container among the items is nested too deeply or contains itself."""
    for _ in range(_MAX_NESTING):
        nested = {id(i): i for i in items if isinstance(i, list | tuple | dict)}.values()
        if not nested:
            return
        items = [*chain.from_iterable(i.values() if isinstance(i, dict) else i for i in nested)]
    raise ValueError(_TOO_DEEP)


def _dtype_of_lists(layout: Content) -> Any:
    """Return the dtype of lists that hold only plain numbers, or raise `NotRectangularError`."""
    while layout.is_list and not layout.parameters:
        layout = layout.content
    if not layout.is_numpy or layout.parameters or layout.dtype.kind in "mM":
        raise numpy_in.NotRectangularError
    return layout.dtype
