"""The subcommand `convert`."""

from argparse import Namespace

from awkzarr import _convert
from awkzarr._display.wording import counted
from awkzarr._errors import printable


def convert(args: Namespace) -> None:
    """Copy the rows of one or more inputs to an output, all of them or none."""
    options = _convert.ConvertOptions(
        inputs=args.inputs,
        output=args.output,
        input_format=args.input_format,
        output_format=args.output_format,
        input_path=args.path,
        output_path=args.output_path,
        columns=args.columns or (),
        where=args.where,
        mode="a" if args.append else "w" if args.overwrite else "w-",
        evolve=args.evolve,
        compression=None if args.compression == "none" else args.compression,
        progress=args.progress,
    )
    report = _convert.convert(options)
    name, rows = printable(args.output), counted(report.rows, "row")
    if args.append:
        print(f"{name}: appended {rows}, for {report.total_rows:,} in all.")
    else:
        print(f"{name}: wrote {rows}.")
