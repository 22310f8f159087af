"""What the writers of all file formats share.

A file appears whole or not at all, and data that the format would change is refused. A Parquet or
ROOT file has one type for all its rows, which is written before the rows.
"""

import gzip
import os
import sys
import warnings
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import BinaryIO, Literal, NamedTuple

import awkward as ak
import numpy as np

from awkzarr._convert import FileError
from awkzarr._convert.flags import flag
from awkzarr._core.errors import column_name, printable
from awkzarr._core.layout import forms, logical
from awkzarr._core.layout.join import MeaningsDiffer, TypesDiffer, join
from awkzarr._core.layout.logical import Quantity
from awkzarr._core.layout.logical.base import Parameters
from awkzarr._core.layout.node import Node
from awkzarr._core.layout.traversal import map_children, walk, walk_paths
from awkzarr._core.storage import folder

Compression = Literal["auto", "fast", "small"] | None
#: A path of field names, with None for a step into a list: ("muons", None, "pt").
_Place = tuple[str | None, ...]


class OutputFile(NamedTuple):
    """Where and how to write a file. A format ignores the fields that it has no use for."""

    path: Path
    overwrite: bool = False
    compression: Compression = "auto"
    #: The value of `--output-path`, such as the name of a ROOT tree.
    group: str | None = None
    #: The form of each input after the first, if the schema must suit their logical types too.
    later_forms: Sequence[Node] = ()
    #: Whether text that a spreadsheet would run as a formula gets an apostrophe.
    formula_guard: bool = True


def check_free(output: OutputFile) -> None:
    """Raise unless the file may be written."""
    path, name = output.path, printable(str(output.path))
    if path.exists() and not path.is_file():
        raise FileExistsError(f"{name}: it exists and is not a file, so it cannot be replaced.")
    if os.path.lexists(path) and not output.overwrite:
        raise FileExistsError(f"{name}: it exists. Use {flag('--overwrite')} to replace it.")
    if not path.parent.is_dir():
        raise FileNotFoundError(f"{name}: the folder to put it in does not exist.")


@contextmanager
def new_file(output: OutputFile) -> Iterator[BinaryIO]:
    """Open a temporary file, which takes the output's name if the block ends without an error."""
    check_free(output)
    path, overwrite = output.path, output.overwrite
    with folder.new_file(os.path.abspath(path), replace=overwrite, durable=True) as temporary:
        try:
            file = open(temporary, "x+b")  # noqa: SIM115
        except OSError as error:
            # The user knows nothing of the temporary name.
            raise OSError(error.errno, error.strerror, str(path)) from None
        with file:
            yield file


@contextmanager
def new_text_file(output: OutputFile) -> Iterator[tuple[BinaryIO | gzip.GzipFile, set[str]]]:
    """Open a new file, through gzip if its name ends in `.gz`, and give a set for notes.

    Each note becomes a warning once the file is complete.
    """
    path, notes = output.path, set[str]()
    with (
        new_file(output) as file,
        gzip.GzipFile(path.stem, "wb", 6, file, mtime=0)
        if path.suffix.lower() == ".gz"
        else nullcontext(file) as out,
    ):
        yield out, notes
    for note in sorted(notes):
        warnings.warn(f"{printable(str(path))}: {note}", stacklevel=2)


def normalized(layout: ak.contents.Content) -> ak.contents.Content:
    """Return the same values packed, with every option as an index, and without categoricals.

    No value stays unused or hidden under a mask, so a check of the buffers sees only what is
    written. A NaT under a None, for example, is then no reason to refuse a column.
    """
    if layout.parameter("__array__") == "categorical":
        layout = layout.with_parameter("__array__", None)
    if layout.is_option:
        present = layout.mask_as_bool(valid_when=True)
        index = ak.index.Index64(np.where(present, np.cumsum(present, dtype=np.int64) - 1, -1))
        content = normalized(layout.project())
        return ak.contents.IndexedOptionArray(index, content, parameters=layout.parameters)
    return map_children(layout.to_packed(recursive=False), normalized)


def refusal(file: Path, format_name: str, what: str, path: tuple[str, ...]) -> FileError:
    """Return the error for data that a format would change. `what` describes the data."""
    advice = "Choose columns that leave it out, or keep" if path else "Keep"
    return FileError(
        f"{printable(str(file))}: {format_name} cannot hold {what}, as at {column_name(path)}. "
        f"{advice} the data in Zarr."
    )


def check_utf8(layout: ak.contents.Content, file: Path, format_name: str) -> None:
    """Raise for the first column whose strings are not UTF-8.

    The check is slow, so a writer calls it only to name the column after its encoder has failed.
    """
    for inner, path, _ in walk_paths(layout):
        if inner.parameter("__array__") == "string":
            try:
                # Awkward turns each byte that it cannot decode into a lone surrogate.
                "".join(inner.to_list()).encode()
            except UnicodeEncodeError:
                raise refusal(file, format_name, "text that is not UTF-8", path) from None


def code_in(parameters: Parameters) -> str | None:
    """Describe a logical type whose stored numbers are only codes for its values, or return None.

    A pandas period is an example. A format that drops the type would show the codes as values.
    """
    for kind in logical.all_of(parameters):
        if kind.is_coded:
            return f"values of {printable(str(kind))}"
        if isinstance(kind, Quantity) and kind.packing:
            return "numbers with a scale_factor or an add_offset"
    return None


def check_same_type(first: ak.forms.Form, form: ak.forms.Form, file: Path, kind: str) -> None:
    """Raise unless a batch has the type of a file's first batch. `kind` names the format."""
    if _type_text(first) != _type_text(form):
        raise types_differ(file, kind, *_difference(first, form, ()))


def _type_text(form: ak.forms.Form) -> str:
    """Return a form's type as text, without descriptions such as `__doc__`."""
    return forms.type_text(forms.from_form(form), sys.maxsize)


def _difference(
    old: ak.forms.Form, new: ak.forms.Form, path: tuple[str, ...]
) -> tuple[tuple[str, ...], str]:
    """Return the innermost column in which two types differ, and a phrase for the difference."""
    a, b = old, new
    while (a.is_list and b.is_list) or (a.is_option and b.is_option):
        a, b = a.content, b.content
    if a.is_record and b.is_record:
        for field in (*a.fields, *b.fields):
            if not (a.has_field(field) and b.has_field(field)):
                return (*path, field), "only some have it"
            if _type_text(a.content(field)) != _type_text(b.content(field)):
                return _difference(a.content(field), b.content(field), (*path, field))
    return path, " and ".join(forms.type_text(forms.from_form(one)) for one in (old, new))


def types_differ(file: Path, kind: str, path: tuple[str, ...], how: str = "") -> FileError:
    """Return the error for inputs of different types at `path`. `kind` names the format."""
    return FileError(
        f"{printable(str(file))}: the inputs differ in type at {column_name(path)}"
        f"{f' ({how})' if how else ''}, and a {kind} file has only one. Convert them to Zarr "
        "first, which joins types."
    )


def with_common_options(batches: Iterator[ak.Array], nodes: Sequence[Node]) -> Iterator[ak.Array]:
    """Yield the same rows, with each column optional that is optional in any of some forms."""
    places = [set(_optional_places(forms.to_form(node))) for node in nodes]
    lacking = set.union(*places) - set.intersection(*places)
    for batch in batches:
        yield ak.Array(_with_options(batch.layout, lacking), attrs=batch.attrs)


def _optional_places(form: ak.forms.Form, place: _Place = ()) -> Iterator[_Place]:
    """Yield the places at which a form allows None, outside unions."""
    if form.is_option:
        yield place
    if form.is_record:
        for field, content in zip(form.fields, form.contents, strict=True):
            yield from _optional_places(content, (*place, field))
    elif form.is_list or form.is_option or form.is_indexed:
        yield from _optional_places(form.content, (*place, None) if form.is_list else place)


def _with_options(layout: ak.contents.Content, places: Collection[_Place]) -> ak.contents.Content:
    """Return the values in a type that allows None at each of `places` that the layout has."""
    if not places or layout.is_union:
        return layout
    below: dict[str | None, list[_Place]] = {}
    for place in filter(None, places):
        below.setdefault(place[0], []).append(place[1:])
    if layout.is_numpy and None in below:
        layout = layout.to_RegularArray()
    if layout.is_record:
        fields = zip(layout.fields, layout.contents, strict=True)
        layout = layout.copy(contents=[_with_options(one, below.get(k, ())) for k, one in fields])
    elif layout.is_option or layout.is_indexed:
        layout = layout.copy(content=_with_options(layout.content, list(filter(None, places))))
    elif layout.is_list and layout.parameter("__array__") is None:
        layout = layout.copy(content=_with_options(layout.content, below.get(None, ())))
    is_wanted = () in places and not layout.is_option
    return ak.contents.UnmaskedArray.simplified(layout) if is_wanted else layout


def has_logical_types(node: Node) -> bool:
    return any(logical.all_of(one.parameters) for one in walk(node))


def with_one_meaning(batches: Iterable[ak.Array], file: Path) -> Iterator[ak.Array]:
    """Yield the batches, but raise if a column changes its meaning, such as its units or its CRS.

    Types may differ in other ways, which JSON allows. A format with one type checks that itself.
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
                _check_meanings_by_field(known, node, file)
        last = node
        yield batch


def _check_meanings_by_field(old: Node, new: Node, file: Path) -> None:
    """Raise if a field's meanings differ, in two forms whose types do not join as a whole.

    The join stops at the first column whose types differ, which must not hide the later columns.
    """
    theirs = dict(new.fields())
    for name, node in old.fields():
        try:
            join(node, theirs.get(name, node), evolve=True, path=(name,))
        except MeaningsDiffer as error:
            raise FileError(f"{printable(str(file))}: {error}") from None
        except TypesDiffer:
            _check_meanings_by_field(node, theirs[name], file)
