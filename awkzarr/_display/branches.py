"""The tree of lines that the views draw. In a wide record, fields with one prefix are folded."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from awkzarr._core.layout.base import Path
from awkzarr._display import wording
from awkzarr._display.columns import ColumnSummary, is_plain_record
from awkzarr._display.overview import Overview

_WIDE = 40
_SMALLEST_FAMILY = 3
_PREFIX = re.compile(r"[^_./]+[_./]")


@dataclass(frozen=True)
class Branch:
    label: str
    column: ColumnSummary
    children: Sequence["Branch"] = ()
    #: It stands for several fields, such as `Muon_*`, and is no column itself.
    is_family: bool = False


def _total(sizes: Sequence[int | None]) -> int | None:
    return None if None in sizes else sum(size or 0 for size in sizes)


def _family(prefix: str, members: Sequence[Branch]) -> Branch:
    columns = [member.column for member in members]
    lists = columns[0].lists
    column = ColumnSummary(
        name=f"{columns[0].name.removesuffix(members[0].label)}{prefix}*",
        path=columns[0].path[:-1],
        type=wording.counted(len(members), "field"),
        lists=lists if all(one.lists == lists and not one.missing for one in columns) else (),
        stored_bytes=_total([one.stored_bytes for one in columns]),
        memory_bytes=_total([one.memory_bytes for one in columns]),
    )
    return Branch(f"{prefix}*", column, members, is_family=True)


def _prefix(branch: Branch, named: Collection[Path]) -> str:
    found = _PREFIX.match(branch.label)
    return found[0] if found and branch.column.path not in named else ""


def _folded(branches: list[Branch], named: Collection[Path]) -> list[Branch]:
    prefixes = [_prefix(one, named) for one in branches]
    families: dict[str, list[Branch]] = {}
    for prefix, branch in zip(prefixes, branches, strict=True):
        families.setdefault(prefix, []).append(branch)
    folded = []
    for prefix, branch in zip(prefixes, branches, strict=True):
        family = families[prefix]
        if not prefix or not _SMALLEST_FAMILY <= len(family) < len(branches):
            folded.append(branch)
        elif branch is family[0]:
            folded.append(_family(prefix, family))
    return folded


def below(column: ColumnSummary, named: Collection[Path] = ()) -> list[Branch]:
    """The fields in `named` were asked for, and stay out of the families."""
    if not (column.fields or column.members):
        return []
    fields = [Branch(one.path[-1] or '""', one, below(one, named)) for one in column.fields]
    members = [Branch(f"<{i}>", one, below(one, named)) for i, one in enumerate(column.members)]
    return (_folded(fields, named) if len(fields) > _WIDE else fields) + members


def root_label(overview: Overview) -> str:
    return ".".join(overview.view.prefix) or "(rows)"


def top(overview: Overview) -> list[Branch]:
    root, view = overview.root, overview.view
    children = below(root, {path[len(view.prefix) :] for path in view.kept or ()})
    return children if is_plain_record(root) else [Branch(root_label(overview), root, children)]


def line_count(branches: Sequence[Branch]) -> int:
    """With all but the families unfolded."""
    return sum(1 + (0 if one.is_family else line_count(one.children)) for one in branches)
