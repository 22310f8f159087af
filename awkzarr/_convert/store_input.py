"""Rows from a dataset, or from ragged data that another tool put in Zarr."""

from collections.abc import Iterator
from pathlib import Path

import awkward as ak

from awkzarr._convert.input_file import BATCH_BYTES, InputFile
from awkzarr._filter import Expr
from awkzarr._nodes import columns, forms, plan
from awkzarr._read import stretches
from awkzarr._read.filtering import Filter
from awkzarr._read.view import View


class StoreInput(InputFile):
    def __init__(self, view: View) -> None:
        super().__init__(Path(view.name))
        self._view, self.name, self.length = view, view.name, view.length
        self.attrs, self.fill_values = view.source.attrs(), view.fill_values()

    def form(self) -> ak.forms.Form:
        return self._view.form

    def batches(self, wanted: ak.forms.Form | None = None) -> Iterator[ak.Array]:
        return (batch for batch, _ in self.filtered(wanted, None))

    def filtered(
        self, wanted: ak.forms.Form | None, where: str | Expr | None
    ) -> Iterator[tuple[ak.Array, int]]:
        """The batches of the rows that pass, each with the number of rows gone through for it.

        The filter is checked now. It skips what statistics rule out.
        """
        view, row_filter = self._view, None if where is None else Filter(self._view, where)
        if wanted is not None:
            node = forms.from_form(wanted)
            top = columns.Fields([node])
            paths = columns.all_paths([node])
            view = view.keeping([path for path in paths if not columns.fields_of(top.at(path))])
        return _filtered(view, row_filter)


def _filtered(view: View, row_filter: Filter | None) -> Iterator[tuple[ak.Array, int]]:
    # The filter goes a stretch at a time too, as the numbers of all kept rows may not fit.
    for rows in stretches.planned(view, view.all, BATCH_BYTES) if view.length else [view.all]:
        kept = row_filter.passing(rows) if row_filter else rows
        dropped = rows.count - kept.count
        for tree in stretches.bounded_trees(view, kept, BATCH_BYTES):
            yield view.wrap(plan.build(tree)), tree.length + dropped
            dropped = 0
