"""One type for all rows of a Parquet or ROOT file, whose schema is written before its rows."""

import sys
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

import awkward as ak

from awkzarr._convert.formats import FileError
from awkzarr._core.errors import column_name, printable
from awkzarr._core.layout import forms, logical
from awkzarr._core.layout.join import MeaningsDiffer, TypesDiffer, join
from awkzarr._core.layout.logical import Extension, Quantity
from awkzarr._core.layout.logical.base import Parameters
from awkzarr._core.layout.node import Node
from awkzarr._core.layout.traversal import walk

#: The way to some values in a row: the names of fields, with None for the items of a list.
Place = tuple[str | None, ...]


def optional_places(form: ak.forms.Form, place: Place = ()) -> Iterator[Place]:
    """Where a form allows None, outside unions."""
    if form.is_option:
        yield place
    if form.is_record:
        for field, content in zip(form.fields, form.contents, strict=True):
            yield from optional_places(content, (*place, field))
    elif form.is_list or form.is_option or form.is_indexed:
        yield from optional_places(form.content, (*place, None) if form.is_list else place)


def with_options(layout: ak.contents.Content, places: Collection[Place]) -> ak.contents.Content:
    """The same values, with a type that allows None at each of `places` that the layout has."""
    if not places or layout.is_union:
        return layout
    below: dict[str | None, list[Place]] = {}
    for place in filter(None, places):
        below.setdefault(place[0], []).append(place[1:])
    if layout.is_numpy and None in below:
        layout = layout.to_RegularArray()
    if layout.is_record:
        fields = zip(layout.fields, layout.contents, strict=True)
        layout = layout.copy(contents=[with_options(one, below.get(k, ())) for k, one in fields])
    elif layout.is_option or layout.is_indexed:
        layout = layout.copy(content=with_options(layout.content, list(filter(None, places))))
    elif layout.is_list and layout.parameter("__array__") is None:
        layout = layout.copy(content=with_options(layout.content, below.get(None, ())))
    is_wanted = () in places and not layout.is_option
    return ak.contents.UnmaskedArray.simplified(layout) if is_wanted else layout


def _type(form: ak.forms.Form) -> str:
    """A type without hints."""
    return forms.type_text(forms.from_form(form), sys.maxsize)


def check_same_type(first: ak.forms.Form, form: ak.forms.Form, file: Path, kind: str) -> None:
    """Raise unless a batch has the type of a file's first batch. `kind` names the format."""
    if _type(first) != _type(form):
        raise types_differ(file, kind, *_difference(first, form, ()))


def _difference(
    old: ak.forms.Form, new: ak.forms.Form, path: tuple[str, ...]
) -> tuple[tuple[str, ...], str]:
    """The innermost column in which two types differ, and words for how they do."""
    a, b = old, new
    while (a.is_list and b.is_list) or (a.is_option and b.is_option):
        a, b = a.content, b.content
    if a.is_record and b.is_record:
        for field in (*a.fields, *b.fields):
            if not (a.has_field(field) and b.has_field(field)):
                return (*path, field), "only some have it"
            if _type(a.content(field)) != _type(b.content(field)):
                return _difference(a.content(field), b.content(field), (*path, field))
    return path, " and ".join(forms.type_text(forms.from_form(one)) for one in (old, new))


def types_differ(file: Path, kind: str, path: tuple[str, ...], how: str = "") -> FileError:
    return FileError(
        f"{printable(str(file))}: the inputs differ in type at {column_name(path)}"
        f"{f' ({how})' if how else ''}, and a {kind} file has only one. Convert them to Zarr "
        "first, which joins types."
    )


# JOINED: Keeps values of different meanings out of one file, which has one type for each column.


def has_logical_types(node: Node) -> bool:
    return any(logical.all_of(one.parameters) for one in walk(node))


def agreeing(batches: Iterable[ak.Array], file: Path) -> Iterator[ak.Array]:
    """The same batches, until one has values that an append to the earlier ones would refuse.

    Types may differ in other ways, as in JSON. A format with one type checks that by itself.
    """
    known = last = None
    for batch in batches:
        node = forms.from_form(batch.layout.form)
        if known is None or last is None:
            known = node
        elif not forms.same_form(last, node):
            try:
                known = join(known, node, evolve=True).node
            except MeaningsDiffer as error:
                raise FileError(f"{printable(str(file))}: {error}") from None
            except TypesDiffer:
                known = _joined_by_field(known, node, file)
        last = node
        yield batch


def _joined_by_field(old: Node, new: Node, file: Path) -> Node:
    """One column whose types do not join must not hide another whose meanings differ."""
    theirs = dict(new.fields())
    for name, node in old.fields():
        try:
            join(node, theirs.get(name, node), evolve=True, path=(name,))
        except MeaningsDiffer as error:
            raise FileError(f"{printable(str(file))}: {error}") from None
        except TypesDiffer:
            _joined_by_field(node, theirs[name], file)
    return old


def code_in(parameters: Parameters) -> str | None:
    """Words for values that would pass for other numbers in a format without their type."""
    for kind in logical.all_of(parameters):
        if isinstance(kind, Extension) and kind.is_coded:
            return f"values of {printable(str(kind))}"
        if isinstance(kind, Quantity) and kind.packing:
            return "numbers with a scale_factor or an add_offset"
    return None
