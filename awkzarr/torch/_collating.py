"""`collate`, which turns a batch of rows into a dict of padded or jagged tensors."""

import operator
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, NamedTuple

import awkward as ak
import numpy as np
import torch
from awkward.contents import Content

from awkzarr._adapters.ndarrays import unfold
from awkzarr._adapters.numpy_out import materialized
from awkzarr._core.errors import column_name, quoted
from awkzarr._core.layout import columns, forms
from awkzarr._core.layout.builders import check_memory, objects
from awkzarr._core.layout.fill_values import fit, resolve_fill_values
from awkzarr._core.layout.flat_column import Selection, is_ndarray, select_lists, unwrap
from awkzarr._core.layout.node import Path
from awkzarr._core.ranges import Array, Ranges, offsets_from

#: A transient attr in which a batch carries its dataset's fill values to `collate`.
FILL_VALUES = "@awkzarr.fill_values"
#: A transient attr on a single row, which says that other rows of its dataset may be None.
_OPTIONAL = "@awkzarr.optional"

#: A length for the outermost lists, or one for each level of lists. None is "the longest".
Lengths = int | tuple[int | None, ...] | None


def collate(
    batch: ak.Array | Sequence[Any],
    *,
    length: Lengths | Mapping[str, Lengths] = None,
    fill_value: object = None,
    jagged: bool = False,
) -> dict[str, Any]:
    """Make a tensor of each column. To give a DataLoader other options, use `functools.partial`.

    Parameters
    ----------
    batch
        What `Rows` or `Batches` gives a DataLoader: an `ak.Array`, or a list of its rows.
        Python's numbers have no type that rules out None, so a list of them always gets a mask.
    length
        Pad or cut the outermost lists to this length. A tuple has one for each level of lists,
        and a mapping gives columns their own. By default, lists are padded to the longest.
    fill_value
        What to put in padding and for None, as in `awkzarr.to_zarr`. By default,
        the dataset's fill values, or else zero.
    jagged
        Give nested tensors of the layout `torch.jagged` for lists, in place of padded ones.

    Returns
    -------
    dict
        By dotted name, such as `"muons.pt"`; rows that are not records give `"values"`. A column
        that is padded or optional also has `"muons.pt.mask"`, which is true for real values.
        Times become int64, and strings stay Python's.

    Examples
    --------
    >>> batch = awkzarr.torch.collate(ak.Array([{"x": [1, 2]}, {"x": [3]}]), fill_value=-1)
    >>> batch["x"].tolist(), batch["x.mask"].tolist()
    ([[1, 2], [3, -1]], [[True, True], [True, False]])
    """
    if jagged and length is not None:
        raise ValueError("jagged tensors are not padded, so they take no length")
    array = batch if isinstance(batch, ak.Array) else _stacked(batch)
    fills = {**array.attrs.get(FILL_VALUES, {}), **resolve_fill_values(None, array, fill_value)}
    layout = materialized(array)
    collator = _Collator(fills, _lengths_by_column(layout, length), jagged)
    result: dict[str, Any] = {}
    top = _Place((), (layout.length,))
    for name, value in collator.tensors(layout, Selection.all_of(layout), top):
        if result.setdefault(name, value) is not value:
            raise ValueError(f"two columns would be named {quoted(name)}. Leave one out.")
    return result


def only_row(batch: ak.Array) -> Any:
    """Return the row of a one-row batch, marked so that `_stacked` can restore the batch's type."""
    layout = batch.layout
    if not layout.is_option:
        return batch[0]
    if not (layout.content.is_numpy and layout.content.purelist_depth == 1):
        batch.attrs[_OPTIONAL] = True
        return batch[0]
    # An optional number becomes a masked array without axes, since neither a bare number nor None
    # could carry the dtype and the fill value.
    fill, value = batch.attrs.get(FILL_VALUES, {}).get(()), batch[0]
    blank = (
        np.zeros((), layout.content.dtype) if fill is None else fit(fill, layout.content.form, ())
    )
    data = np.array(blank if value is None else value, layout.content.dtype)
    return np.ma.MaskedArray(data, value is None, fill_value=np.asarray(blank).flat[0])


def _stacked(rows: Sequence[Any]) -> ak.Array:
    """Join rows that were read one by one, as through a ConcatDataset, into an array."""
    arrays, attrs = [], dict[str, Any]()
    for row in rows:
        own = dict(getattr(row, "attrs", {}))
        if isinstance(row, ak.Record):
            layout = row.layout.array[row.layout.at : row.layout.at + 1]
        elif isinstance(row, ak.Array):
            layout = ak.contents.ListOffsetArray(ak.index.Index64([0, len(row)]), row.layout)
        elif isinstance(row, np.ma.MaskedArray) and not row.ndim and row is not np.ma.masked:
            layout, own = ak.to_layout(row.reshape(1)), {FILL_VALUES: {(): row.fill_value}}
        else:
            layout = ak.to_layout(np.array([row]) if isinstance(row, np.generic) else [row])
        if own.get(_OPTIONAL) or type(row) in (bool, int, float, complex):
            layout = ak.contents.UnmaskedArray.simplified(layout)
        arrays.append(ak.to_packed(layout, highlevel=False))
        attrs = own | attrs
    return ak.concatenate(arrays, attrs=attrs)


def _lengths_by_column(
    layout: Content, length: Lengths | Mapping[str, Lengths]
) -> dict[Path, tuple[int | None, ...]]:
    """Check `collate`'s `length`, and return it by column. The path () stands for all columns."""

    def checked(lengths: Lengths) -> tuple[int | None, ...]:
        given = lengths if isinstance(lengths, tuple | list) else (lengths,)
        if any(one is not None and operator.index(one) < 0 for one in given):
            raise ValueError(f"a length cannot be negative, as in {lengths!r}")
        return tuple(given)

    if not isinstance(length, Mapping):
        return {(): checked(length)}
    nodes = [forms.from_form(layout.form)]
    return {
        path: checked(lengths)
        for pattern, lengths in length.items()
        for path in columns.resolve(nodes, [pattern], "length")
    }


class _Place(NamedTuple):
    """Where a layout lies in the rows, and what the levels above it mean for its tensor."""

    path: Path
    #: The tensor's dimensions for the rows and for the lists above the layout.
    shape: tuple[int, ...]
    #: How many levels of variable-length lists lie above.
    depth: int = 0
    #: Whether the type allows for padding or None. The column then has a mask in every batch.
    masked: bool = False
    #: The offsets of the lists above the layout, if the tensor is jagged.
    offsets: torch.Tensor | None = None


@dataclass(frozen=True)
class _Collator:
    fills: Mapping[Path, object]
    lengths: Mapping[Path, tuple[int | None, ...]]
    jagged: bool

    def tensors(self, layout: Content, chosen: Selection, at: _Place) -> Iterator[tuple[str, Any]]:
        """Yield the name and tensor of each column and mask, for the `chosen` items of a layout."""
        layout, chosen, option = unwrap(layout, chosen)
        at = at._replace(masked=at.masked or option)
        if is_ndarray(layout):
            # An ndarray is stored as a record, whose field "data" has the items and their fill
            # value.
            fills = {at.path: self.fills.get((*at.path, "data"))}
            yield from replace(self, fills=fills).tensors(unfold(layout).layout, chosen, at)
        elif layout.is_record:
            for name, content in zip(layout.fields, layout.contents, strict=True):
                yield from self.tensors(content, chosen, at._replace(path=(*at.path, name)))
        elif layout.parameter("__array__") in ("string", "bytestring"):
            yield _name(at), _strings(layout, chosen, at)
        elif layout.is_regular:
            inside = at._replace(shape=(*at.shape, layout.size))
            yield from self.tensors(layout.content, chosen.scaled(layout.size), inside)
        elif layout.is_list and self._has_lengths_by_field(layout.content, at):
            # Each field gets lists of its own, to be padded to its own length.
            for name in layout.content.fields:
                yield from self.tensors(layout[name], chosen, at._replace(path=(*at.path, name)))
        elif layout.is_list:
            items_of = self._jagged if self.jagged else self._padded
            yield from self.tensors(*items_of(layout, chosen, at))
        elif layout.is_union:
            raise _refusal("values of several types", at)
        else:
            yield _name(at), _tensor(self._values(layout, chosen, at), at)
            if at.masked:
                yield f"{_name(at)}.mask", _tensor(~chosen.gaps(), at)

    def _has_lengths_by_field(self, content: Content, at: _Place) -> bool:
        """Whether `length` names a field inside the records that are some lists' `content`."""
        depth = len(at.path)
        below = any(len(path) > depth and path[:depth] == at.path for path in self.lengths)
        return below and bool(content.fields)

    def _padded(
        self, layout: Content, chosen: Selection, at: _Place
    ) -> tuple[Content, Selection, _Place]:
        """Pad or cut lists to one length, and return the arguments of `tensors` for their items."""
        lists = select_lists(layout, chosen)
        named = (at.path[:n] for n in range(len(at.path), -1, -1))
        lengths = next((self.lengths[path] for path in named if path in self.lengths), ())
        length = lengths[at.depth] if at.depth < len(lengths) else None
        length = int(lists.counts.max(initial=0)) if length is None else length
        check_memory(16 * len(lists.counts) * length)
        counts = np.minimum(lists.counts, length)
        present = np.arange(length) < counts[:, None]
        items = Selection(Ranges.of(lists.starts, lists.starts + counts), present.reshape(-1))
        return lists.content, items, _Place(at.path, (*at.shape, length), at.depth + 1, True)

    def _jagged(
        self, layout: Content, chosen: Selection, at: _Place
    ) -> tuple[Content, Selection, _Place]:
        """Leave lists unpadded, and return the arguments of `tensors` for their items."""
        if len(at.shape) > 1 or at.depth:
            raise _refusal("lists inside lists without padding", at)
        lists = select_lists(layout, chosen)
        offsets, items = torch.from_numpy(offsets_from(lists.counts)), lists.items()
        return lists.content, Selection(items), _Place(at.path, (items.count,), 1, False, offsets)

    def _values(self, layout: Content, chosen: Selection, at: _Place) -> Array:
        layout = layout.to_NumpyArray(np.dtype(np.float32)) if layout.is_unknown else layout
        dtype, fill = layout.dtype, self.fills.get(at.path)
        if dtype.char in "gG":
            raise _refusal(str(dtype), at)
        blank = np.zeros((), dtype) if fill is None else fit(fill, layout.form, at.path)
        # Copy the values, so that changing the tensor does not change the batch.
        values = np.array(chosen.take(layout.data, blank))
        return values.view(np.int64) if dtype.kind in "mM" else values


def _name(at: _Place) -> str:
    return ".".join(at.path) or "values"


def _refusal(what: str, at: _Place) -> ValueError:
    return ValueError(f"a tensor cannot hold {what}, as at {column_name(at.path)}. Leave it out.")


def _tensor(values: Array, at: _Place) -> torch.Tensor:
    tensor = torch.from_numpy(values.reshape(at.shape))
    return (
        tensor if at.offsets is None else torch.nested.nested_tensor_from_jagged(tensor, at.offsets)
    )


def _strings(layout: Content, chosen: Selection, at: _Place) -> list[Any]:
    """Return strings as nested lists in the shape of a tensor, with None for padding."""
    index = ak.index.Index64(chosen.integers(np.arange(layout.length), -1))
    items = ak.contents.IndexedOptionArray(index, layout).to_list()
    nested: list[Any] = objects(items, len(items)).reshape(at.shape).tolist()
    if at.offsets is None:
        return nested
    return [nested[start:stop] for start, stop in pairwise(at.offsets.tolist())]
