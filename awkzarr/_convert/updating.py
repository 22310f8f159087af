"""`--update-on`: the inputs, as one table, update the rows of a dataset that have their keys."""

from collections.abc import Sequence
from typing import Any

import awkward as ak

import awkzarr
from awkzarr._api.new_values import FromFile
from awkzarr._api.opening import snapshot_of
from awkzarr._convert import FileError
from awkzarr._convert.columns import (
    key_paths,
)
from awkzarr._convert.flags import flag
from awkzarr._convert.json_input import JsonInput
from awkzarr._convert.options import ConvertOptions
from awkzarr._convert.public import ConvertReport
from awkzarr._convert.selection import Selection
from awkzarr._core.layout.columns import all_paths
from awkzarr._core.layout.common_form import concatenated_layouts
from awkzarr._core.log.commits import fetch_one
from awkzarr._core.progress import Progress
from awkzarr._core.read.view import View
from awkzarr._display.wording import counted


def update(inputs: list[Selection], options: ConvertOptions, progress: Progress) -> ConvertReport:
    """Update the output's rows by their keys. All the inputs' rows are in memory together."""
    before = snapshot_of(**options.place)
    key = key_paths(View(before), options.update_on)
    changes = (options.columns, options.where, options.items, options.explode, options.missing)
    is_whole = not (options.nest or any(changes))
    table = _table(inputs, progress, is_whole=is_whole)
    dataset = awkzarr.update_rows(
        data=table,
        **options.place,
        on=key,
        unmatched=options.unmatched or "error",
        evolve=options.evolve,
        compression=options.compression,
        bundle=options.bundle,
        progress=False,
        message=options.message,
    )
    commit = fetch_one(before.store, snapshot_of(dataset, None, None).state.head).readable()
    changed = sum(patch.rows.count for patch in commit.own_patches)
    added = sum(part.rows for part in commit.append)
    count = len(table if isinstance(table, list) else table.rows)
    others = {"appended": added, "passed over": count - changed - added}
    more = "".join(f", {verb} {number:,}" for verb, number in others.items() if number)
    summary = f"updated {counted(changed, 'row')}{more}. It has {len(dataset):,}."
    return ConvertReport(options.name, count, dataset, (), changed, added, summary)


def _table(
    inputs: Sequence[Selection], progress: Progress, *, is_whole: bool
) -> FromFile | list[Any]:
    """Return all the inputs' rows. `is_whole` says that no flag chooses or changes any of them.

    A field that a row leaves out must keep its value, and so must never turn into None here.
    """
    texts = [one.file for one in inputs if isinstance(one.file, JsonInput)]
    if is_whole and len(texts) == len(inputs):
        return [row for file in texts for row in file.python_rows()]
    for file in texts:
        if file.lacks_keys:
            raise FileError(
                f"{file.name}: its objects differ in their keys. To update from it, give only JSON "
                f"inputs, and no option such as {flag('--columns')} or {flag('--where')}."
            )
    for one in inputs[1:]:
        if set(all_paths([one.node])) != set(all_paths([inputs[0].node])):
            raise FileError(
                f"{one.name} has other columns than {inputs[0].name}. Choose the same ones with "
                f"{flag('--columns')}, or update from each input in turn."
            )
    batches = [batch.layout for one in inputs for batch in one.output_batches(progress)]
    table = ak.Array(concatenated_layouts(batches))
    if texts:
        # JSON's numbers have no width, and so are rounded for their columns as Python's are.
        rows: list[Any] = table.to_list()
        return rows
    return FromFile(ak.Array(table, attrs=inputs[0].attrs()))
