"""The subcommand `convert`."""

from argparse import ArgumentParser, Namespace

from awkzarr._cli import commands
from awkzarr._convert import conversion
from awkzarr._convert.formats import READABLE, WRITABLE
from awkzarr._core.errors import printable
from awkzarr._display.wording import counted


def add_arguments(sub: ArgumentParser) -> None:
    sub.add_argument(
        "inputs",
        nargs="+",
        metavar="INPUT",
        help="Zarr, Parquet (a file or a folder), Feather, ROOT (also as FILE.root:TREE), "
        "NetCDF, JSON, JSON Lines or GeoJSON",
    )
    sub.add_argument("output", metavar="OUTPUT", help="Zarr, Parquet, ROOT, JSON Lines or GeoJSON")
    commands.add_columns(sub)
    commands.add_where(sub)
    commands.add_at(sub)
    sub.add_argument("--path", metavar="NAME", help="the group or ROOT tree in each input")
    sub.add_argument("--output-path", metavar="GROUP", help="the Zarr group or ROOT tree to write")
    sub.add_argument(
        "--from",
        dest="input_format",
        choices=READABLE,
        help="the format of the inputs (default: by their first bytes or their names)",
    )
    sub.add_argument(
        "--to",
        dest="output_format",
        choices=WRITABLE,
        help="the format of the output (default: by its name, or else zarr)",
    )
    existing = sub.add_mutually_exclusive_group()
    existing.add_argument("--append", action="store_true", help="add rows to a Zarr output")
    existing.add_argument("--overwrite", action="store_true", help="replace the output")
    sub.add_argument(
        "--evolve",
        action="store_true",
        help="let the inputs and a Zarr output differ in their fields and union members",
    )
    sub.add_argument(
        "--nest",
        action="store_true",
        help="make Muon_pt and Muon_eta the fields pt and eta of Muon, where their lists agree",
    )
    sub.add_argument(
        "--missing",
        action="append",
        metavar="PATTERN=VALUE",
        help="a value for the columns that an input lacks, as in 'HLT_*=false'; can be repeated",
    )
    sub.add_argument(
        "--skip-unreadable",
        action="store_true",
        help="leave out the columns that cannot be read, with a warning for each",
    )
    sub.add_argument(
        "--compression",
        choices=("auto", "fast", "small", "none"),
        default=...,
        help="for a Zarr, Parquet or ROOT output (default: as the Zarr output or input "
        "remembers, or else auto)",
    )
    commands.add_bundle(sub)
    commands.add_progress(sub)


def convert(args: Namespace) -> None:
    """Copy the rows of one or more inputs to an output, all of them or none."""
    options = conversion.ConvertOptions(
        inputs=args.inputs,
        output=args.output,
        input_format=args.input_format,
        output_format=args.output_format,
        input_path=args.path,
        output_path=args.output_path,
        version=args.at,
        columns=args.columns or (),
        where=args.where,
        missing=args.missing or (),
        nest=args.nest,
        skip_unreadable=args.skip_unreadable,
        mode="a" if args.append else "w" if args.overwrite else "w-",
        evolve=args.evolve,
        compression=None if args.compression == "none" else args.compression,
        bundle=args.bundle,
        progress=args.progress,
    )
    report = conversion.convert(options)
    name, rows = printable(args.output), counted(report.rows, "row")
    if args.append:
        print(f"{name}: appended {rows}, for {report.total_rows:,} in all.")
    else:
        print(f"{name}: wrote {rows}.")
    if objects := report.objects:
        text = f"This version is stored in {counted(objects.total, 'object')}."
        if objects.wants_bundles:
            text += " Most are small: --bundle, or `awkzarr compact --bundle`, makes far fewer."
        print(text)
    for line in report.left_behind:
        print(line)
