"""Makes one table, for `update_rows`, from the inputs of `convert --update-on`."""

from collections.abc import Sequence
from typing import Any

import awkward as ak

from awkzarr._api.new_values import FromFile
from awkzarr._convert import FileError
from awkzarr._convert.json_input import JsonInput
from awkzarr._convert.selection import Selection
from awkzarr._core.layout.columns import all_paths
from awkzarr._core.layout.common_form import concatenated_layouts
from awkzarr._core.progress import Progress


def update_table(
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
                "inputs, and no --columns, --where, --missing or --nest."
            )
    for one in inputs[1:]:
        if set(all_paths([one.node])) != set(all_paths([inputs[0].node])):
            raise FileError(
                f"{one.name} has other columns than {inputs[0].name}. Choose the same ones with "
                "--columns, or update from each input in turn."
            )
    batches = [batch.layout for one in inputs for batch in one.output_batches(progress)]
    table = ak.Array(concatenated_layouts(batches))
    if texts:
        # JSON's numbers have no width, and so are rounded for their columns as Python's are.
        rows: list[Any] = table.to_list()
        return rows
    return FromFile(ak.Array(table, attrs=inputs[0].attrs()))
