"""An array must not replace a field that another writer has changed since the array was made."""

from collections.abc import Iterable

import numpy as np

from awkzarr._core.edit.following import keeps_rows
from awkzarr._core.edit.successors import FieldName
from awkzarr._core.errors import ConflictError, column_name
from awkzarr._core.layout import columns, plan
from awkzarr._core.layout.base import Path, Tree
from awkzarr._core.layout.forms import same_form
from awkzarr._core.read import stretches
from awkzarr._core.read.snapshot import Snapshot
from awkzarr._core.read.view import View

_STRETCH_BYTES = 16 << 20


def check_columns_unchanged(opened: Snapshot, latest: Snapshot, names: Iterable[FieldName]) -> None:
    """`ConflictError` unless some columns, or their absence, are the same in two states.

    The states have the same rows. No commit says which fields it replaced, so values are compared.
    """
    if keeps_rows(opened.store, opened.state, latest.state):
        return
    then, now = columns.Fields([opened.node]), columns.Fields([latest.node])
    for name in names:
        try:
            path = columns.path_of(then, name, opened.name, may_be_new=True)
        except KeyError:
            # It lies inside another new field, or is a mistake that is reported later.
            continue
        existed = bool(then.at(path))
        is_same = now.at(path[:-1]) and existed == bool(now.at(path))
        if not is_same or (existed and not _has_same_values(opened, latest, path)):
            raise ConflictError(
                f"{opened.name}: a later commit has changed {column_name(path)}, which this array "
                "would replace. Nothing was changed; open it and compute the array again."
            )


def _has_same_values(opened: Snapshot, latest: Snapshot, path: Path) -> bool:
    old, new = (View(one).keeping([path]) for one in (opened, latest))
    return same_form(old.node, new.node) and all(
        _is_equal(old.tree(rows), new.tree(rows))
        for rows in stretches.planned(old, old.all, _STRETCH_BYTES)
    )


def _is_equal(one: Tree, other: Tree) -> bool:
    def contents(tree: Tree) -> list[bytes]:
        packed = plan.run(plan.assemble(tree.node, [tree.all()._replace(spread=True)]))
        return [np.asarray(a).tobytes() for below in plan.descend(packed) for a in below.buffers]

    return contents(one) == contents(other)
