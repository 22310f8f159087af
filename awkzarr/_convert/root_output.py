"""Write rows to a ROOT file as an RNTuple, or refuse where that would change them."""

import re
from collections.abc import Iterable
from pathlib import Path

import awkward as ak

from awkzarr._convert.errors import FileError
from awkzarr._convert.meanings import code_in
from awkzarr._convert.one_type import check_same_type
from awkzarr._convert.options import Compression
from awkzarr._convert.output_file import new_file, normalized, refusal, walk
from awkzarr._core.errors import column_name, listed, printable, quoted, require
from awkzarr._core.layout import forms, plan

# ROOT allows none of these characters, and a field such as ":_0" stands for a base class.
_INVALID_NAME = re.compile(r"[./\\ \x00-\x1f\x7f]|\A(:_[0-9]+)?\Z")
_CODECS = {"auto": ("ZSTD", 3), "fast": ("LZ4", 1), "small": ("ZSTD", 12), None: ("ZLIB", 0)}


def write_root(
    batches: Iterable[ak.Array], path: Path, tree: str, *, overwrite: bool, compression: Compression
) -> None:
    """Write one or more batches of one type as a cluster each. A TTree holds no nested data."""
    uproot, name = require("uproot", "convert", "Writing ROOT files"), printable(str(path))
    codec, level = _CODECS[compression]
    with (
        new_file(path, overwrite=overwrite) as data,
        uproot.recreate(data, compression=getattr(uproot, codec)(level)) as file,
    ):
        writer = first_form = None
        for batch in batches:
            layout = normalized(batch.layout)
            if not layout.is_record or layout.is_tuple:
                raise FileError(
                    f"{name}: a ROOT file needs rows that are records, with none missing."
                )
            for place, inner in walk(layout):
                if problem := _problem(inner):
                    raise refusal(path, "ROOT", problem, place)
                if inner.is_record and not inner.is_tuple:
                    _check_names(inner.fields, place, name)
            if writer is None:
                writer, first_form = file.mkrntuple(tree, layout.form), layout.form
                first = forms.from_form(layout.form)
            else:
                check_same_type(first_form, layout.form, path, "ROOT")
            if layout.length:
                # uproot wants the very form again, with the first batch's descriptions.
                rows = plan.run(plan.assemble(first, [forms.split(layout).all()]))
                writer.extend(ak.Array(plan.build(rows)))


def _check_names(fields: list[str], place: tuple[str, ...], file: str) -> None:
    advice = "Rename the field in a Zarr dataset first, with awkzarr.rename_fields."
    for field in fields:
        if _INVALID_NAME.search(field):
            nest = " Or use --nest, which makes records of such columns." if "." in field else ""
            raise FileError(
                f"{file}: ROOT cannot hold a field named {quoted(field)}, as at "
                f"{column_name(place)}. {advice}{nest}"
            )
    if all(re.fullmatch("_[0-9]+", field) for field in fields):
        raise FileError(
            f"{file}: in ROOT, a record with the fields {listed(fields, 3)} reads as a tuple, "
            f"as at {column_name(place)}. {advice}"
        )


def _problem(inner: ak.contents.Content) -> str | None:
    """What uproot cannot write in one level of a layout, as words for a message."""
    if inner.is_union:
        return "a union of types"
    if inner.is_unknown:
        return "a column of unknown type"
    if inner.is_record and not inner.fields:
        return "records with no fields"
    if inner.is_regular and not inner.size:
        return "a dimension of size 0"
    if inner.parameter("__array__") == "bytestring":
        return "bytes"
    if inner.is_numpy and (inner.dtype.kind in "cmM" or inner.dtype.char in "eg"):
        return str(inner.dtype)
    return code_in(inner.parameters)
