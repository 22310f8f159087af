"""The subcommand `convert`."""

import os
import warnings
from argparse import Namespace
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import awkward as ak

import awkzarr
from awkzarr._cli.inputs import Input, open_input
from awkzarr._cli.usage import UsageError
from awkzarr._convert import formats
from awkzarr._convert.json_sink import write_json_lines
from awkzarr._convert.parquet_sink import write_parquet
from awkzarr._convert.sink import check_free
from awkzarr._display.wording import counted
from awkzarr._errors import TypeMismatchError, printable
from awkzarr._format.values import encode_attrs
from awkzarr._progress import Progress
from awkzarr._write.destination import Mode


def convert(options: Namespace) -> None:
    """Copy the rows of one or more inputs to an output, all of them or none."""
    kinds = [formats.input_format(name, options.input_format) for name in options.inputs]
    output_kind = formats.output_format(options.output, options.output_format)
    _check_output(options, output_kind)
    with Progress(options.progress, "Scanning") as scanning:
        inputs = [
            open_input(name, kind, options.path, options.columns, scanning)
            for name, kind in zip(options.inputs, kinds, strict=True)
        ]
    rows, name = sum(one.length for one in inputs), printable(options.output)
    with Progress(options.progress, "Converting", " rows") as progress:
        progress.expect(rows)
        if output_kind == "zarr":
            with _leaving_no_folder(options):
                dataset = _to_store(inputs, options, progress)
            attrs, total = dataset.attrs, len(dataset)
        else:
            _to_file(inputs, options, output_kind, progress)
            attrs, total = inputs[0].attrs, rows
    if output_kind != "jsonl":
        _warn_of_lost_attrs(inputs, attrs, name)
    if options.append:
        print(f"{name}: appended {counted(rows, 'row')}, for {total:,} in all.")
    else:
        print(f"{name}: wrote {counted(rows, 'row')}.")


def _mode(options: Namespace) -> Mode:
    return "a" if options.append else "w" if options.overwrite else "w-"


def _compression(options: Namespace) -> str | None:
    return None if options.compression == "none" else str(options.compression)


def _check_output(options: Namespace, kind: str) -> None:
    """Refuse now what would otherwise be refused after scanning the inputs, or be ignored."""
    output = Path(options.output).expanduser()
    for name in options.inputs:
        # A second run of `convert *.zarr all.zarr --overwrite` would double the rows.
        if _same_file(Path(name).expanduser(), output) and options.path == options.output_path:
            raise UsageError(f"{printable(name)} is both an input and the output.")
    if kind == "zarr":
        awkzarr.Writer(options.output, path=options.output_path, mode=_mode(options)).abort()
        return
    for flag in ("append", "evolve", "output_path"):
        if getattr(options, flag):
            raise UsageError(f"--{flag.replace('_', '-')} needs a Zarr output.")
    if kind == "jsonl" and options.compression != "auto":
        raise UsageError("--compression is not for JSON Lines. For gzip, end the name in .gz.")
    check_free(output, overwrite=options.overwrite)


def _same_file(a: Path, b: Path) -> bool:
    return os.path.exists(a) and os.path.exists(b) and a.samefile(b)


def _counted(one: Input, progress: Progress) -> Iterator[ak.Array]:
    for batch in one.batches:
        yield batch
        progress.advance(len(batch))


@contextmanager
def _leaving_no_folder(options: Namespace) -> Iterator[None]:
    """An aborted Writer removes its parts, but not the empty group that it made for them."""
    folder = Path(options.output).expanduser()
    # Other processes may be appending to the same new folder, and they need that group.
    ours = not (options.append or formats.is_url(options.output) or os.path.lexists(folder))
    try:
        yield
    except BaseException:
        group = [folder / "parts", folder / "parts" / "zarr.json"]
        with suppress(OSError):
            if ours and sorted(folder.rglob("*")) == group:
                group[1].unlink()
                group[0].rmdir()
                folder.rmdir()
        raise


def _to_store(inputs: list[Input], options: Namespace, progress: Progress) -> awkzarr.Dataset:
    with awkzarr.Writer(
        options.output,
        path=options.output_path,
        mode=_mode(options),
        evolve=options.evolve,
        # Given fill values would replace those of the dataset that is appended to.
        fill_value=None if options.append else dict(inputs[0].fill_values) or None,
        compression=_compression(options),
        progress=False,
    ) as writer:
        for one in inputs:
            try:
                for batch in _counted(one, progress):
                    writer.write(batch)
            except TypeMismatchError as error:
                raise TypeMismatchError(f"{one.name} does not fit {error}") from None
    return writer.dataset


def _to_file(inputs: list[Input], options: Namespace, kind: str, progress: Progress) -> None:
    batches = (batch for one in inputs for batch in _counted(one, progress))
    path, overwrite = Path(options.output).expanduser(), options.overwrite
    if kind == "parquet":
        write_parquet(batches, path, overwrite=overwrite, compression=_compression(options))
    else:
        write_json_lines(batches, path, overwrite=overwrite)


def _warn_of_lost_attrs(inputs: list[Input], kept: Mapping[str, Any], output: str) -> None:
    # Encoded, they can be compared even if they hold NaN or NumPy arrays.
    stored = encode_attrs(dict(kept))
    lost = [one.name for one in inputs if one.attrs and encode_attrs(dict(one.attrs)) != stored]
    if lost:
        others = f" and {counted(len(lost) - 1, 'other input')}" if lost[1:] else ""
        warnings.warn(
            f"{output} keeps the attrs of its first rows, and those of {lost[0]}{others} differ",
            stacklevel=2,
        )
